import { Anchor, Button, FileButton, Group, Loader, Paper, Stack, Text, TextInput, Title } from "@mantine/core";
import { type JSX, useEffect } from "react";
import { NeedsToken, useRights } from "../Login";
import { amount, counted } from "../lib/units";
import { Failure } from "../parts/Async";
import { compareLink, inOrder, openLink, sharedType } from "./links";
import { Stored } from "./Stored";
import { type Entry, type Importer, NO_NAMES } from "./useImporter";

function Outcome({ entry: { receipt, error } }: { entry: Entry }): JSX.Element {
  if (error)
    return (
      <Text inherit c="var(--bad)">
        {error}
      </Text>
    );
  if (!receipt)
    return (
      <Text inherit c="dimmed">
        Sending…
      </Text>
    );
  return (
    <>
      {receipt.service}: {receipt.types.map(({ type, total, unit }) => `${type} ${amount(total, unit)}`).join(", ")}
      {receipt.notes?.map((note) => (
        <Text key={note} size="sm" c="dimmed">
          {note}
        </Text>
      ))}
    </>
  );
}

function Dropzone({ importer: { names, setNames, entries, isBusy, take } }: { importer: Importer }): JSX.Element {
  // The names hold only while they can be seen.
  useEffect(() => () => setNames(NO_NAMES), [setNames]);
  return (
    <Paper withBorder p="md" className="dropzone">
      <Stack align="center" gap="xs">
        <Title order={2} size="h4">
          Drop profiles here, or on any page
        </Title>
        <Text size="sm" c="dimmed" ta="center">
          pprof, .cpuprofile, speedscope, folded stacks, perf script, JFR and more, or an archive of them, up to 64 MiB.
          They are kept, whatever their age.
        </Text>
        <FileButton
          key={entries.length + String(isBusy)}
          multiple
          onChange={take}
          inputProps={{ "aria-label": "Files to import" }}
        >
          {(props) => <Button {...props}>Choose files</Button>}
        </FileButton>
        <Group mt="sm">
          <TextInput
            size="xs"
            w={240}
            label="Service"
            placeholder="By default, the file's program"
            value={names.service}
            onChange={(event) => setNames({ ...names, service: event.target.value })}
          />
          <TextInput
            size="xs"
            w={240}
            label="Instance"
            placeholder="Needed to subtract two heaps"
            value={names.instance}
            onChange={(event) => setNames({ ...names, instance: event.target.value })}
          />
        </Group>
      </Stack>
    </Paper>
  );
}

/** Accounts for every file of the last drop. */
function Dropped({ importer: { entries, isBusy, error } }: { importer: Importer }): JSX.Element {
  const receipts = entries.flatMap(({ receipt }) => receipt ?? []);
  const refused = entries.filter((entry) => entry.error).length;
  const isStored = !isBusy && !error;
  const groups = [...Map.groupBy(receipts, (receipt) => sharedType([receipt])?.type)];
  const offers = groups.flatMap(([type, own]): [string, string | null][] => [
    [`Compare the two ${type} files`, compareLink(inOrder(own))],
    [`Open the ${own.length} ${type} files as one graph`, own.length > 1 ? openLink(own) : null],
  ]);
  return (
    <Paper withBorder p="sm">
      <Group gap="xs" mb="xs">
        {isBusy && <Loader size="xs" />}
        <Text size="sm" role="status" fw={600}>
          {isBusy
            ? "Waiting for the files to be stored…"
            : `${counted(receipts.length, "file")} imported, ${refused} refused`}
        </Text>
        {offers.map(
          ([text, url]) =>
            isStored &&
            url && (
              <Button key={text} size="xs" component="a" href={url}>
                {text}
              </Button>
            ),
        )}
      </Group>
      {error && <Failure error={error} />}
      <div className="scroll" style={{ maxHeight: 320 }}>
        <table className="dense roomy" aria-label="Imported files">
          <tbody>
            {entries.map((entry, at) => (
              // biome-ignore lint/suspicious/noArrayIndexKey: two files may have one name.
              <tr key={at}>
                <td className="mono message">
                  {isStored && entry.receipt ? (
                    <Anchor inherit href={openLink([entry.receipt]) ?? ""}>
                      {entry.name}
                    </Anchor>
                  ) : (
                    entry.name
                  )}
                </td>
                <td className="message">
                  <Outcome entry={entry} />
                </td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </Paper>
  );
}

export function Import({ importer }: { importer: Importer }): JSX.Element {
  return (
    <Stack gap="xs" maw={1000} mx="auto">
      {useRights().may_write ? <Dropzone importer={importer} /> : <NeedsToken to="import files" />}
      {importer.entries.length > 0 && <Dropped importer={importer} />}
      <Stored />
    </Stack>
  );
}
