import { Anchor, Button, FileButton, Group, Loader, Paper, Stack, Text, TextInput, Title } from "@mantine/core";
import { useWindowEvent } from "@mantine/hooks";
import { type JSX, useState } from "react";
import type { Receipt } from "../api/types";
import { amount } from "../lib/units";
import { currentPage, go, href } from "../lib/url";
import { Failure } from "../parts/Async";
import { Stored } from "./Stored";
import { landing, type Names, upload } from "./upload";

interface Entry {
  name: string;
  receipt?: Receipt;
  error?: string;
}

export interface Importer {
  names: Names;
  setNames: (names: Names) => void;
  entries: Entry[];
  /** Null while files are on their way. */
  outcome: { url?: string; error?: Error } | null;
  isDragging: boolean;
  take: (files: File[]) => void;
}

/** It lives above the pages, so that files can be dropped on any of them. */
export function useImporter(): Importer {
  const [names, setNames] = useState<Names>({ service: "", instance: "" });
  const [entries, setEntries] = useState<Entry[]>([]);
  const [outcome, setOutcome] = useState<Importer["outcome"]>({});
  const [isDragging, setDragging] = useState(false);

  const take = async (files: File[]): Promise<void> => {
    if (files.length === 0 || outcome === null) return;
    // A zip becomes a row for each of its files.
    const rows: Entry[][] = files.map(({ name }) => [{ name }]);
    setOutcome(null);
    setEntries(rows.flat());
    go(href("import"));
    for (const [at, file] of files.entries()) {
      rows[at] = await upload(file, names).then(
        ({ imported, refused }): Entry[] => [
          ...refused.map(({ name, message }) => ({ name, error: message })),
          ...imported.map((receipt) => ({ name: receipt.name || file.name, receipt })),
        ],
        (error: Error) => [{ name: file.name, error: error.message }],
      );
      setEntries(rows.flat());
    }
    const own = rows.flat();
    const receipts = own.flatMap(({ receipt }) => receipt ?? []);
    const found: NonNullable<Importer["outcome"]> =
      receipts.length === 0
        ? {}
        : await landing(receipts).then(
            (url) => ({ url }),
            (error: Error) => ({ error }),
          );
    setOutcome(found);
    // A refusal or a note must be read first.
    const isPlain = receipts.length === own.length && receipts.every(({ notes }) => !notes?.length);
    if (found.url && isPlain && currentPage() === "import") go(found.url);
  };

  const hasFiles = (event: DragEvent): boolean => event.dataTransfer?.types.includes("Files") ?? false;
  useWindowEvent("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    setDragging(true);
  });
  useWindowEvent("dragleave", (event) => event.relatedTarget === null && setDragging(false));
  useWindowEvent("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    setDragging(false);
    take([...(event.dataTransfer?.files ?? [])]);
  });
  return { names, setNames, entries, outcome, isDragging, take };
}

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

export function Import({ importer: { names, setNames, entries, outcome, take } }: { importer: Importer }): JSX.Element {
  return (
    <Stack gap="xs" maw={900} mx="auto">
      <Paper withBorder p="xl" className="dropzone">
        <Stack align="center" gap="xs">
          <Title order={2} size="h4">
            Drop profiles here, or on any page
          </Title>
          <Text size="sm" c="dimmed" ta="center">
            pprof, .cpuprofile, speedscope, folded stacks, perf script, JFR and more, or an archive of them, up to 64
            MiB. They are kept, whatever their age.
          </Text>
          <FileButton
            key={entries.length + String(outcome === null)}
            multiple
            onChange={take}
            inputProps={{ "aria-label": "Files to import" }}
          >
            {(props) => (
              <Button {...props} disabled={outcome === null}>
                Choose files
              </Button>
            )}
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
      {entries.length > 0 && (
        <Paper withBorder p="sm">
          <table className="dense roomy" aria-label="Imported files">
            <tbody>
              {entries.map((entry, at) => (
                // biome-ignore lint/suspicious/noArrayIndexKey: two files may have one name.
                <tr key={at}>
                  <td className="mono">{entry.name}</td>
                  <td className="message">
                    <Outcome entry={entry} />
                  </td>
                </tr>
              ))}
            </tbody>
          </table>
          {outcome === null && (
            <Group gap="xs" mt="xs" role="status">
              <Loader size="xs" />
              <Text size="sm">Storing…</Text>
            </Group>
          )}
          {outcome?.url && (
            <Anchor size="sm" display="block" mt="xs" href={outcome.url}>
              Open the flame graph
            </Anchor>
          )}
          {outcome?.error && <Failure error={outcome.error} />}
        </Paper>
      )}
      <Stored version={outcome === null ? "" : entries.map(({ receipt }) => receipt?.profile_id).join()} />
    </Stack>
  );
}
