import { Button, Group, Menu, Paper, SegmentedControl, Stack, Text } from "@mantine/core";
import { useSessionStorage } from "@mantine/hooks";
import { useMutation, useQuery } from "@tanstack/react-query";
import { type JSX, lazy } from "react";
import { apiUrl, send } from "../api/client";
import { saveBlob } from "../lib/hooks";
import { counted } from "../lib/units";
import { update, useSearch } from "../lib/url";
import { Async, Empty, Failure, Guard } from "../parts/Async";
import { EXAMPLES } from "./examples";
import { csvOf, type Grid } from "./grid";
import { NO_CHART, ResultChart, ResultFlame, ResultTable } from "./Result";

const Editor = lazy(() => import("./Editor"));

const VIEWS = [
  { value: "table", label: "Table", Body: ResultTable },
  { value: "chart", label: "Chart", Body: ResultChart },
  { value: "flame", label: "Flame graph", Body: ResultFlame },
] as const;
const MAX_DRAFTS = 20;
const NO_TABLES = {};
/** More would stall the tab. */
const MAX_REPLY_BYTES = 64 << 20;

function post(statement: string, format: string, signal?: AbortSignal): Promise<Response> {
  return send(apiUrl("sql", { format }), { method: "POST", body: statement, signal });
}

async function gridOf(statement: string, signal: AbortSignal): Promise<Grid> {
  const tooLarge = new Error(
    "The result is over 64 MiB, which is too much to show. Add a LIMIT, or download it as CSV.",
  );
  let bytes = 0;
  const limit = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, out) {
      bytes += chunk.length;
      if (bytes > MAX_REPLY_BYTES) out.error(tooLarge);
      else out.enqueue(chunk);
    },
  });
  const { body } = await post(statement, "grid", signal);
  return new Response(body?.pipeThrough(limit)).json().catch(() => {
    throw bytes > MAX_REPLY_BYTES ? tooLarge : new Error("The result was cut short. Run it again, with a LIMIT.");
  });
}

async function tablesOf(signal: AbortSignal): Promise<Record<string, string[]>> {
  const describe = async (table: string): Promise<[string, string[]]> => [
    table,
    (await gridOf(`DESCRIBE ${table}`, signal)).rows.map(([name]) => name ?? ""),
  ];
  return Object.fromEntries(await Promise.all(["samples", "profiles"].map(describe)));
}

export function Sql(): JSX.Element {
  const search = useSearch();
  const statement = search.get("q") ?? EXAMPLES[0]?.sql ?? "";
  // What is typed is kept for this tab, under the statement that it began from.
  const [drafts, setDrafts] = useSessionStorage<[string, string][]>({
    key: "sql-drafts",
    defaultValue: [],
    getInitialValueInEffect: false,
  });
  const text = drafts.find(([of]) => of === statement)?.[1] ?? statement;
  const setText = (typed: string): void => {
    const others = drafts.filter(([of]) => of !== statement).slice(-MAX_DRAFTS);
    setDrafts(typed === statement ? others : [...others, [statement, typed]]);
  };
  const tables = useQuery({ queryKey: ["tables"], queryFn: ({ signal }) => tablesOf(signal), staleTime: Infinity });
  const result = useQuery({
    queryKey: ["sql", statement],
    queryFn: ({ signal }) => gridOf(statement, signal),
    gcTime: 0,
    structuralSharing: false,
  });
  const csv = useMutation({
    // The rows on screen, since the statement may give others by now.
    mutationFn: async () =>
      saveBlob(
        result.isSuccess ? new Blob([csvOf(result.data)]) : await (await post(statement, "csv")).blob(),
        "result.csv",
      ),
  });
  const show = (q: string, view?: string): void => {
    if (q === text || q === statement) setText(statement);
    update({ q, ...NO_CHART, ...(view ? { view } : {}) });
  };
  const run = (): void => void (text === statement ? result.refetch() : text.trim() && show(text));
  const { value, Body } = VIEWS.find((one) => one.value === search.get("view")) ?? VIEWS[0];

  return (
    <Stack gap="xs">
      <Paper withBorder p="xs">
        <Guard>
          <Editor value={text} tables={tables.data ?? NO_TABLES} onChange={setText} onRun={run} />
        </Guard>
        <Group gap="xs" mt="xs" wrap="nowrap">
          <Button size="xs" flex="none" onClick={run}>
            Run
          </Button>
          <Menu position="bottom-start" shadow="md">
            <Menu.Target>
              <Button size="xs" variant="default" flex="none">
                Examples
              </Button>
            </Menu.Target>
            <Menu.Dropdown>
              {EXAMPLES.map(({ title, sql, view }) => (
                <Menu.Item key={title} onClick={() => show(sql, view)}>
                  {title}
                </Menu.Item>
              ))}
            </Menu.Dropdown>
          </Menu>
          <Text size="xs" c="dimmed">
            Ctrl+Enter runs, Ctrl+Space completes. The tables are samples and profiles; the functions flamegraph, top,
            diff and series. Times are UTC.
          </Text>
        </Group>
      </Paper>
      <Paper withBorder p="xs">
        <Group gap="xs" mb={6}>
          <SegmentedControl
            size="xs"
            aria-label="View"
            data={VIEWS.map(({ value, label }) => ({ value, label }))}
            value={value}
            onChange={(view) => update({ view })}
          />
          <Text size="xs" c="dimmed" role="status" flex={1}>
            {result.isFetching ? "Running…" : result.isSuccess && counted(result.data.rows.length, "row")}
            {text !== statement && " (from before your edit)"}
          </Text>
          <Button
            size="xs"
            variant="default"
            loading={csv.isPending}
            disabled={text !== statement}
            onClick={() => csv.mutate()}
          >
            Download CSV
          </Button>
        </Group>
        {csv.error && <Failure error={csv.error} />}
        <Async reply={result} what="the rows">
          {(grid) =>
            grid.rows.length > 0 ? (
              <Body key={statement} grid={grid} />
            ) : (
              <Empty title="No rows">
                <Text size="sm">
                  The example “{EXAMPLES[0]?.title}” lists the services, types and times that there are.
                </Text>
              </Empty>
            )
          }
        </Async>
      </Paper>
    </Stack>
  );
}
