// The native code that has no names yet, and the symbols that give them.

import { Button, Code, FileButton, Group, Stack, Text, Title } from "@mantine/core";
import { useMutation, useQueryClient } from "@tanstack/react-query";
import { type JSX, useState } from "react";
import { call, send, useApi } from "../api/client";
import type { Richness, Status, StoredSymbols, SymbolList, SymbolReport, UnnamedCode } from "../api/types";
import { SelectionBar, WithSelection } from "../explore/Frame";
import { type Selection, sideOf, treeParams } from "../explore/selection";
import { useRights } from "../Login";
import { useZone } from "../lib/hooks";
import { wallClock } from "../lib/time";
import { amount, percent } from "../lib/units";
import { useSearch } from "../lib/url";
import { Async, Failure } from "../parts/Async";
import { Confirm, type Question } from "../parts/Confirm";
import { Scroll } from "../parts/Scroll";

const HAS: Record<Richness, string> = {
  exports: "Exported functions only",
  functions: "Functions",
  go_lines: "Go's functions and lines",
  lines: "Functions and lines",
};

function Heading({ children }: { children: string }): JSX.Element {
  return (
    <Title order={2} size="h5" mt="sm">
      {children}
    </Title>
  );
}

function Unnamed({ selection }: { selection: Selection }): JSX.Element {
  const { type, select, from, to, as_of } = treeParams(selection, sideOf(useSearch(), selection));
  const reply = useApi<UnnamedCode>("unnamed", { type, select, from, to, as_of }, { keep: true });
  return (
    <>
      <SelectionBar selection={selection} />
      <Heading>Code without names</Heading>
      <Async reply={reply} what="the code without names">
        {({ binaries, summary }) =>
          binaries.length === 0 ? (
            <Text size="sm">{summary.profiles > 0 ? "Every frame has a name." : "No profile is selected."}</Text>
          ) : (
            <Scroll label="Code without names" maxHeight={320}>
              <table className="dense roomy" aria-label="Binaries without names">
                <thead>
                  <tr>
                    <th>Binary</th>
                    <th className="number">Self</th>
                    <th className="number">Total</th>
                    <th>Build id</th>
                    <th>What to do</th>
                  </tr>
                </thead>
                <tbody>
                  {binaries.map(({ path, build_id, self_share, total_share, advice }) => (
                    <tr key={`${path} ${build_id}`}>
                      <td className="message">{path || "Unknown"}</td>
                      <td className="number">{percent(self_share)}</td>
                      <td className="number">{percent(total_share)}</td>
                      <td className="message">{build_id}</td>
                      <td className="message">{advice}</td>
                    </tr>
                  ))}
                </tbody>
              </table>
            </Scroll>
          )
        }
      </Async>
    </>
  );
}

/** The files go in one request, since a debug file may need another beside it. */
async function upload(files: File[]): Promise<SymbolReport> {
  const body = new FormData();
  for (const file of files) {
    // The server would close the connection, and the browser then hides its reason.
    if ((await file.slice(0, 4).text()) !== "\x7fELF")
      throw new Error(`${file.name} is not an ELF file, as Linux's programs and libraries are.`);
    body.append("file", file);
  }
  return (await send("api/v1/symbols", { method: "POST", body })).json();
}

function reportLines({ binaries, refused }: SymbolReport): string[] {
  const lines = binaries.map(({ stored, stored_before, notes }) =>
    [`${stored.name}: ${stored_before ? "stored before" : "stored"}.`, ...notes].join(" "),
  );
  return [...lines, ...refused];
}

function Stored(): JSX.Element {
  const [{ may_write, may_administer }, zone, queries] = [useRights(), useZone(), useQueryClient()];
  const [question, setQuestion] = useState<Question | null>(null);
  const list = useApi<SymbolList>("symbols");
  // Every cached graph has the old names.
  const onSettled = (): Promise<void> => {
    queries.removeQueries({ type: "inactive" });
    return queries.invalidateQueries();
  };
  const add = useMutation({ mutationFn: upload, onSettled });
  const remove = useMutation({
    mutationFn: (id: string) => call<StoredSymbols>("DELETE", `symbols/${encodeURIComponent(id)}`),
    onSettled,
  });
  const ask = ({ name, ids }: StoredSymbols): void =>
    setQuestion({
      title: `Delete the symbols of ${name}?`,
      text: "Its frames become addresses again, until it is uploaded anew.",
      yes: "Delete",
      run: () => remove.mutate(ids[0] ?? ""),
    });
  const error = add.error ?? remove.error;
  return (
    <>
      <Heading>Stored symbols</Heading>
      <Group gap="xs">
        {may_write && (
          <FileButton
            key={add.submittedAt}
            multiple
            onChange={(files) => files.length > 0 && add.mutate(files)}
            inputProps={{ "aria-label": "Binaries to upload" }}
          >
            {(props) => (
              <Button size="xs" loading={add.isPending} {...props}>
                Upload binaries
              </Button>
            )}
          </FileButton>
        )}
        <Text size="sm" c="dimmed">
          Stored profiles get the names too. From a shell: <Code>flamelake symbols upload FILE</Code>
        </Text>
      </Group>
      {error && <Failure error={error} />}
      {add.data && (
        <div role="status">
          {reportLines(add.data).map((line) => (
            <Text key={line} size="sm" className="message">
              {line}
            </Text>
          ))}
        </div>
      )}
      <Async reply={list} what="the stored symbols">
        {({ symbols }) =>
          symbols.length > 0 && (
            <Scroll label="Stored symbols" maxHeight={480}>
              <table className="dense roomy" aria-label="Binaries with symbols">
                <thead>
                  <tr>
                    <th>Binary</th>
                    <th>Build id</th>
                    <th>Has</th>
                    <th className="number">Size</th>
                    <th>Uploaded</th>
                    {may_administer && <th>Action</th>}
                  </tr>
                </thead>
                <tbody>
                  {symbols.map((one) => (
                    <tr key={one.ids[0]}>
                      <td className="message">{one.name}</td>
                      <td className="message">{one.ids[0]}</td>
                      <td>{HAS[one.richness]}</td>
                      <td className="number">{amount(one.bytes, "bytes")}</td>
                      <td>{wallClock(Date.parse(one.uploaded), zone)}</td>
                      {may_administer && (
                        <td>
                          <Button
                            size="compact-xs"
                            variant="default"
                            aria-label={`Delete the symbols of ${one.name}`}
                            onClick={() => ask(one)}
                          >
                            Delete
                          </Button>
                        </td>
                      )}
                    </tr>
                  ))}
                </tbody>
              </table>
            </Scroll>
          )
        }
      </Async>
      <Confirm question={question} onClose={() => setQuestion(null)} />
    </>
  );
}

export function Symbols(): JSX.Element {
  const hasProfiles = !!useApi<Status>("status").data?.profiles;
  return (
    <Stack gap="xs">
      {hasProfiles && <WithSelection>{(selection) => <Unnamed selection={selection} />}</WithSelection>}
      <Stored />
    </Stack>
  );
}
