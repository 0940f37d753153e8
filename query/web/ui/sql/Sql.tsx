import { Button, Group, Menu, Paper, SegmentedControl, Stack, Text } from "@mantine/core";
import { useMutation, useQuery } from "@tanstack/react-query";
import { type JSX, lazy, useState } from "react";
import { apiUrl, send } from "../api/client";
import { saveBlob } from "../lib/hooks";
import { counted } from "../lib/units";
import { update, useSearch } from "../lib/url";
import { Async, Empty, Failure, Guard } from "../parts/Async";
import { EXAMPLES } from "./examples";
import { ResultChart, ResultFlame, ResultTable } from "./Result";
import { parseRows, type Row } from "./shapes";

const Editor = lazy(() => import("./Editor"));

const VIEWS = [
  { value: "table", label: "Table", Body: ResultTable },
  { value: "chart", label: "Chart", Body: ResultChart },
  { value: "flame", label: "Flame graph", Body: ResultFlame },
] as const;
const NO_TABLES = {};
/** More would stall the tab. */
const MAX_REPLY_BYTES = 64 << 20;

function post(statement: string, format: string, signal?: AbortSignal): Promise<Response> {
  return send(apiUrl("sql", { format }), { method: "POST", body: statement, signal });
}

async function rowsOf(statement: string, signal: AbortSignal): Promise<Row[]> {
  const response = await post(statement, "json", signal);
  if (Number(response.headers.get("content-length")) <= MAX_REPLY_BYTES) return parseRows(await response.text());
  await response.body?.cancel();
  throw new Error("The result is over 64 MiB, which is too much to show. Add a LIMIT, or download it as CSV.");
}

async function tablesOf(signal: AbortSignal): Promise<Record<string, string[]>> {
  const describe = async (table: string): Promise<[string, string[]]> => [
    table,
    (await rowsOf(`DESCRIBE ${table}`, signal)).map((row) => String(row.column_name)),
  ];
  return Object.fromEntries(await Promise.all(["samples", "profiles"].map(describe)));
}

export function Sql(): JSX.Element {
  const search = useSearch();
  const statement = search.get("q") ?? EXAMPLES[0]?.sql ?? "";
  // What is typed belongs to the statement that it began from, so that Back brings that one back.
  const [draft, setDraft] = useState({ of: statement, text: statement });
  const text = draft.of === statement ? draft.text : statement;
  const tables = useQuery({ queryKey: ["tables"], queryFn: ({ signal }) => tablesOf(signal), staleTime: Infinity });
  const result = useQuery({
    queryKey: ["sql", statement],
    queryFn: ({ signal }) => rowsOf(statement, signal),
    gcTime: 0,
    structuralSharing: false,
  });
  const csv = useMutation({
    mutationFn: async () => saveBlob(await (await post(statement, "csv")).blob(), "result.csv"),
  });
  const show = (q: string, view?: string): void => {
    setDraft({ of: q, text: q });
    update({ q, zoom: null, ...(view ? { view } : {}) });
  };
  const run = (): void => void (text === statement ? result.refetch() : text.trim() && show(text));
  const { value, Body } = VIEWS.find((one) => one.value === search.get("view")) ?? VIEWS[0];

  return (
    <Stack gap="xs">
      <Paper withBorder p="xs">
        <Guard>
          <Editor
            value={text}
            tables={tables.data ?? NO_TABLES}
            onChange={(typed) => setDraft({ of: statement, text: typed })}
            onRun={run}
          />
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
            {result.isFetching ? "Running…" : result.isSuccess && counted(result.data.length, "row")}
          </Text>
          <Button size="xs" variant="default" loading={csv.isPending} onClick={() => csv.mutate()}>
            Download CSV
          </Button>
        </Group>
        {csv.error && <Failure error={csv.error} />}
        <Async reply={result}>
          {(rows) =>
            rows.length > 0 ? (
              <Body key={statement} rows={rows} />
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
