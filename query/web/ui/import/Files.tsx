// The imports that the store holds, by the names of their files.

import { Anchor, Button, Checkbox, Group, Paper, Text, Title } from "@mantine/core";
import { type JSX, useEffect, useState } from "react";
import { useApi } from "../api/client";
import type { ImportedFile, ImportList } from "../api/types";
import { useZone } from "../lib/hooks";
import { wallClock } from "../lib/time";
import { amount, counted } from "../lib/units";
import { go, useSearch } from "../lib/url";
import { Async } from "../parts/Async";
import { ShowMore } from "../parts/ShowMore";
import { compareLink, inOrder, openLink, sharedType } from "./links";

const PAGE_ROWS = 100;

/** `?compare=ID&compare=ID` leads on to the comparison, if the two files have one. */
function useLinkedComparison(): void {
  const id = useSearch().getAll("compare");
  const found = useApi<ImportList>("imports", { id }, { when: id.length > 0 }).data?.imports;
  const url = compareLink(id.flatMap((own) => found?.find((file) => file.profile_id === own) ?? []));
  useEffect(() => {
    if (url) go(url, true);
  }, [url]);
}

function contents(file: ImportedFile): string {
  const main = sharedType([file]);
  const others = file.types.filter((one) => one !== main).map((one) => one.type);
  return [main && `${main.type} ${amount(main.total, main.unit)}`, ...others].join(", ");
}

function Offers({ chosen }: { chosen: ImportedFile[] }): JSX.Element {
  const [compare, open] = [compareLink(inOrder(chosen)), chosen.length > 1 && openLink(chosen)];
  return (
    <>
      {compare ? (
        <Button size="compact-sm" component="a" href={compare}>
          Compare these two
        </Button>
      ) : (
        <Text size="xs" c="dimmed">
          {chosen.length === 2 ? "These two have no type in common." : "Choose two to compare them."}
        </Text>
      )}
      {open && (
        <Button size="compact-sm" variant="default" component="a" href={open}>
          Open as one graph
        </Button>
      )}
    </>
  );
}

export function Files({ onDelete }: { onDelete?: (id: string) => void }): JSX.Element {
  const [zone, [limit, setLimit], [ids, setIds]] = [useZone(), useState(PAGE_ROWS), useState<string[]>([])];
  const reply = useApi<ImportList>("imports", { limit }, { keep: true });
  useLinkedComparison();
  const toggle = (id: string): void => setIds(ids.includes(id) ? ids.filter((one) => one !== id) : [...ids, id]);
  return (
    <Paper withBorder p="sm">
      <Async reply={reply} what="the list of imports" height={24}>
        {({ imports, count }) => (
          <>
            <Group gap="xs" mih={26}>
              <Title order={2} size="h5" flex={1}>
                {counted(count, "import")} in the store
              </Title>
              {count > 1 && (
                <Offers chosen={ids.flatMap((id) => imports.find((file) => file.profile_id === id) ?? [])} />
              )}
            </Group>
            <table className="dense roomy" aria-label="Stored imports">
              <tbody>
                {imports.map((file) => {
                  const { profile_id: id, service, instance, time } = file;
                  const name = file.name || id;
                  return (
                    <tr key={id}>
                      <td width={30}>
                        <Checkbox
                          size="xs"
                          aria-label={`Choose ${name}`}
                          checked={ids.includes(id)}
                          onChange={() => toggle(id)}
                        />
                      </td>
                      <td className="mono message" width="28%">
                        <Anchor inherit href={openLink([file]) ?? ""} title={id}>
                          {name}
                        </Anchor>
                      </td>
                      <td className="message">{`${service} ${instance}`}</td>
                      <td className="number">{wallClock(Date.parse(time), zone)}</td>
                      <td className="message">{contents(file)}</td>
                      <td className="number">
                        {onDelete && (
                          <Button size="compact-xs" variant="default" onClick={() => onDelete(id)}>
                            Delete
                          </Button>
                        )}
                      </td>
                    </tr>
                  );
                })}
              </tbody>
            </table>
            {count > limit && (
              <ShowMore limit={limit} onLimit={setLimit}>
                Show older ones
              </ShowMore>
            )}
          </>
        )}
      </Async>
    </Paper>
  );
}
