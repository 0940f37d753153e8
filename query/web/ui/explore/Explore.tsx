import { Button, Group, Paper, SegmentedControl, Stack, Text } from "@mantine/core";
import { type JSX, lazy, useMemo } from "react";
import { type Reply, useApi } from "../api/client";
import type { FlameGraph as Graph, Summary, Top, TopRow } from "../api/types";
import { Filters, useLabels } from "../controls/Filters";
import { WindowPicker } from "../controls/RangePicker";
import { FlameGraph } from "../flame/FlameGraph";
import { equals, exactly, sqlText } from "../lib/selector";
import { iso, lengthText, spanText } from "../lib/time";
import { amount, percent } from "../lib/units";
import { changed, href, type Params, update, useResolvedParams, useSearch } from "../lib/url";
import { Async, Guard } from "../parts/Async";
import { type Column, FunctionTable } from "../parts/FunctionTable";
import { figuresText, Notes, SummaryLine } from "../parts/SummaryLine";
import { Timeline } from "../timeline/Timeline";
import { CompareButtons } from "./CompareButtons";
import { callGraphExports, flameGraphExports, functionExports } from "./exports";
import { SelectionBar, WithSelection } from "./Frame";
import { FunctionView } from "./FunctionView";
import { NoProfiles } from "./NoProfiles";
import {
  pinnedParams,
  type Selection,
  type Side,
  STACK_FILTERS,
  seriesParams,
  sideOf,
  treeParams,
  windowParams,
} from "./selection";
import { TRACE_LABELS, Traces } from "./Traces";
import {
  actionsOf,
  type ExportFile,
  ExportMenu,
  FramesMenu,
  GroupBy,
  InvertSwitch,
  MatchedShare,
  OPENED_FUNCTION,
  SearchBox,
  useFrames,
  useGroupBy,
  usePanelHeight,
  useShape,
  type Zooms,
} from "./tools";

const CallGraph = lazy(() => import("./CallGraph"));
const CALL_GRAPH_SIZE = "40";

export function Explore(): JSX.Element {
  return <WithSelection>{(selection) => <Page selection={selection} />}</WithSelection>;
}

function openFunction(name: string): string {
  return changed({ function: name, ...OPENED_FUNCTION });
}

function Page({ selection }: { selection: Selection }): JSX.Element {
  const search = useSearch();
  const side = sideOf(search, selection);
  useResolvedParams(pinnedParams(selection, side.window));
  return (
    <Stack gap="xs">
      <SelectionBar selection={selection}>
        <Filters selection={selection} filters={side.filters} onChange={(filter) => update({ filter })} />
      </SelectionBar>
      <TimelinePanel selection={selection} side={side} />
      <Result selection={selection} side={side} />
    </Stack>
  );
}

interface Props {
  selection: Selection;
  side: Side;
}

function TimelinePanel({ selection, side }: Props): JSX.Element {
  const [groupBy, name] = [useGroupBy(selection), useSearch().get("function")];
  const { window, filters } = side;
  const focus = [...selection.stacks.focus, ...(name ? [exactly(name)] : [])];
  const windowText = window && `${spanText(window, selection.zone)} (${lengthText(window.to - window.from)})`;
  return (
    <Paper withBorder px="xs" py={6}>
      <Group gap="xs">
        <GroupBy selection={selection} />
        <Text size="xs" c="dimmed" flex={1} truncate>
          {name && `Only stacks through ${name}`}
        </Text>
        <WindowPicker
          label="Window"
          text={windowText ?? "Drag on the timeline, or type a window"}
          span={side.span}
          onChange={(chosen) => update(windowParams(chosen))}
        />
        {window && (
          <>
            <Button
              size="compact-xs"
              variant="light"
              onClick={() => update({ ...window, ...windowParams(null), as_of: selection.asOf })}
            >
              Zoom in
            </Button>
            <Button size="compact-xs" variant="default" onClick={() => update(windowParams(null))}>
              Clear
            </Button>
          </>
        )}
      </Group>
      <Timeline
        label="Timeline"
        selection={selection}
        params={{ ...seriesParams(selection, side), focus }}
        groupBy={groupBy}
        window={window}
        onWindow={(chosen) => update(windowParams(chosen))}
        onLine={(value) => update({ filter: [...new Set([...filters, equals(groupBy, value)])] })}
        height={110}
        hasHeatMap
      />
    </Paper>
  );
}

function columnsOf(unit: string): Column<TopRow>[] {
  return (["self", "total"] as const).map((key) => ({
    key,
    title: key === "self" ? "Self" : "Total",
    text: (row) => `${amount(row[key], unit)} ${percent(row[`${key}_share`]).padStart(6, "\u2007")}`,
    rank: (row) => Math.abs(row[key]),
    bar: (row) => [row[`${key}_share`], "var(--bar)"],
    width: 128,
  }));
}

function asSql({ type, stacks, asOf }: Selection, { select, span }: Side, by: string | null): string {
  const named = STACK_FILTERS.flatMap((kind) => stacks[kind].map((pattern) => `${kind} => ${sqlText(pattern)}`));
  const parts = [...[type, select, iso(span.from), iso(span.to)].map(sqlText), ...named, `as_of => ${sqlText(asOf)}`];
  if (by) parts.push(`by => ${sqlText(by)}`);
  return `SELECT function, self, total, self_share, total_share\nFROM top(${parts.join(", ")})\nLIMIT 100`;
}

function Table(props: { rows: TopRow[]; summary: Summary; isGrouped: boolean; height: number }): JSX.Element {
  const { rows, summary, isGrouped, height } = props;
  const columns = useMemo(() => columnsOf(summary.unit), [summary.unit]);
  // The links hold the rest of the URL, so the rows are drawn anew when that changes.
  const search = useSearch();
  // biome-ignore lint/correctness/useExhaustiveDependencies: as said above.
  const link = useMemo(() => (name: string) => openFunction(name), [search]);
  return (
    <FunctionTable
      rows={rows}
      columns={columns}
      caption={figuresText(summary)}
      link={isGrouped ? undefined : link}
      maxHeight={height + 30}
    />
  );
}

function Result({ selection, side }: Props): JSX.Element {
  const [search, frames, shape, height] = [useSearch(), useFrames(), useShape(), usePanelHeight(370)];
  const sampleLabels = useLabels(selection).data?.sample_labels ?? [];
  const traceLabels = TRACE_LABELS.filter((name) => sampleLabels.includes(name));
  const [name, isGrouped] = [frames.by ? null : search.get("function"), !!frames.by];
  const views = [
    { value: "flame", label: "Flame graph" },
    { value: "graph", label: "Call graph" },
    ...(isGrouped ? [] : [{ value: "function", label: "Function" }]),
    ...(traceLabels.length > 0 ? [{ value: "traces", label: "Traces" }] : []),
  ];
  const view = name ? "function" : (["graph", "traces"].find((one) => one === search.get("view")) ?? "flame");
  const size = search.get("functions") ?? CALL_GRAPH_SIZE;

  const params: Params = { ...treeParams(selection, side), ...frames };
  const graph = useApi<Graph>(
    "flamegraph",
    { ...params, ...shape, table: true },
    { keep: true, when: view === "flame" },
  );
  const top = useApi<Top>("top", params, { keep: true, when: view !== "flame" });
  const reply: Reply<Pick<Graph, "summary" | "rows">> = view === "flame" ? graph : top;
  const fresh = reply.isPlaceholderData ? undefined : reply.data;
  const actions = isGrouped ? [] : actionsOf(selection, openFunction);
  const choose = (chosen: string): void =>
    update(
      chosen === "function"
        ? { function: reply.data?.rows?.[0]?.function, ...OPENED_FUNCTION }
        : { view: chosen !== "flame" && chosen, function: null },
    );
  const files = (zooms: Zooms): ExportFile[] => {
    if (name) return functionExports(params, name, zooms);
    return view === "flame" ? flameGraphExports(params, shape, zooms) : callGraphExports(params, size);
  };

  return (
    <Paper withBorder p="xs">
      <Group gap="xs" mb={6}>
        <SegmentedControl size="xs" aria-label="View" data={views} value={view} onChange={choose} />
        {view === "flame" && <InvertSwitch />}
        <FramesMenu />
        <SearchBox />
        {!isGrouped && <MatchedShare params={params} total={fresh?.summary.total ?? null} />}
        {reply.data && reply.data.summary.total !== null && (
          <Group gap={6} ml="auto">
            <CompareButtons selection={selection} side={side} summary={reply.data.summary} />
            <Button
              size="xs"
              variant="default"
              component="a"
              href={href("sql", { q: asSql(selection, side, frames.by) })}
            >
              Open as SQL
            </Button>
            <ExportMenu files={files} />
          </Group>
        )}
      </Group>
      <Async reply={reply} what="the stacks of this window" height={height}>
        {({ summary, rows = [] }) =>
          summary.total === null ? (
            <NoProfiles title="No profiles in this selection" selection={selection} side={side} notes={summary.notes} />
          ) : (
            <>
              <SummaryLine summary={summary} />
              <Notes notes={summary.notes} />
              <div className="split">
                <div>
                  {name && <FunctionView name={name} params={params} top={top} actions={actions} height={height} />}
                  {view === "graph" && (
                    <Guard>
                      <CallGraph
                        params={params}
                        size={size}
                        link={isGrouped ? undefined : openFunction}
                        height={height + 30}
                      />
                    </Guard>
                  )}
                  {view === "traces" && (
                    <Traces
                      params={{ ...treeParams(selection, side), hide: null }}
                      labels={traceLabels}
                      height={height}
                    />
                  )}
                  {view === "flame" && (
                    <FlameGraph
                      label="Flame graph"
                      route="flamegraph"
                      params={{ ...params, ...shape }}
                      whole={graph}
                      zoomParam="zoom"
                      actions={actions}
                      maxHeight={height}
                    />
                  )}
                </div>
                <Table rows={rows} summary={summary} isGrouped={isGrouped} height={height} />
              </div>
            </>
          )
        }
      </Async>
    </Paper>
  );
}
