import { Button, Group, Paper, SegmentedControl, Stack, Text } from "@mantine/core";
import { type JSX, lazy } from "react";
import { apiUrl, useApi } from "../api/client";
import type { Summary, Top, TopRow } from "../api/types";
import { Filters } from "../controls/Filters";
import { FlameGraph } from "../flame/FlameGraph";
import { useZone } from "../lib/hooks";
import { equals, exactly, sqlText } from "../lib/selector";
import { iso, lengthText, spanText } from "../lib/time";
import { amount, percent } from "../lib/units";
import { changed, href, type Params, update, useSearch } from "../lib/url";
import { Async, Empty, Guard } from "../parts/Async";
import { type Column, FunctionTable } from "../parts/FunctionTable";
import { Notes, SummaryLine } from "../parts/SummaryLine";
import { Timeline } from "../timeline/Timeline";
import { newestData, SelectionBar, WithSelection } from "./Frame";
import { FunctionView } from "./FunctionView";
import {
  NO_ZOOM,
  type Selection,
  type Side,
  STACK_FILTERS,
  seriesParams,
  sideOf,
  treeParams,
  windowParams,
} from "./selection";
import {
  actionsOf,
  ExportMenu,
  GroupBy,
  InvertSwitch,
  MatchedShare,
  SearchBox,
  useGroupBy,
  usePanelHeight,
  useSearchPattern,
  useShape,
} from "./tools";

const CallGraph = lazy(() => import("./CallGraph"));

export function Explore(): JSX.Element {
  return <WithSelection>{(selection) => <Page selection={selection} />}</WithSelection>;
}

function openFunction(name: string): string {
  return changed({ function: name, callers: null, callees: null });
}

function Page({ selection }: { selection: Selection }): JSX.Element {
  const search = useSearch();
  const side = sideOf(search, selection);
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
  const [zone, groupBy, name] = [useZone(), useGroupBy(selection), useSearch().get("function")];
  const { window, filters } = side;
  const params = seriesParams(selection, side);
  const focus = [...selection.stacks.focus, ...(name ? [exactly(name)] : [])];
  return (
    <Paper withBorder px="xs" py={6}>
      <Group gap="xs" wrap="nowrap">
        <GroupBy selection={selection} />
        <Text size="xs" c="dimmed" flex={1} truncate>
          {name && `Only stacks through ${name}`}
        </Text>
        {window ? (
          <>
            <Text size="xs" flex="none" data-testid="window">
              {spanText(window, zone)} ({lengthText(window.to - window.from)})
            </Text>
            <Button
              size="compact-xs"
              variant="light"
              flex="none"
              onClick={() => update({ ...window, ...windowParams(null) })}
            >
              Zoom in
            </Button>
            <Button size="compact-xs" variant="default" flex="none" onClick={() => update(windowParams(null))}>
              Clear
            </Button>
          </>
        ) : (
          <Text size="xs" c="dimmed" flex="none">
            Drag on the timeline to choose a window
          </Text>
        )}
      </Group>
      <Timeline
        label="Timeline"
        params={{ ...params, focus }}
        groupBy={groupBy}
        range={selection.range}
        window={window}
        onWindow={(chosen) => update(windowParams(chosen))}
        onLine={(value) => update({ filter: [...new Set([...filters, equals(groupBy, value)])] })}
        height={130}
      />
    </Paper>
  );
}

function columns({ unit }: Summary): Column<TopRow>[] {
  return (["self", "total"] as const).map((key) => ({
    key,
    title: key === "self" ? "Self" : "Total",
    text: (row) => `${amount(row[key], unit)} ${percent(row[`${key}_share`]).padStart(6, "\u2007")}`,
    rank: (row) => Math.abs(row[key]),
    bar: (row) => [row[`${key}_share`], "var(--bar)"],
    width: 128,
  }));
}

function asSql({ type, stacks }: Selection, { select, span }: Side): string {
  const named = STACK_FILTERS.flatMap((kind) => stacks[kind].map((pattern) => `${kind} => ${sqlText(pattern)}`));
  const parts = [type, select, iso(span.from), iso(span.to)].map(sqlText);
  return `SELECT function, self, total, self_share, total_share\nFROM top(${[...parts, ...named].join(", ")})\nLIMIT 100`;
}

/** The same selection against the time before it, or else its own first half. */
function comparison({ range }: Selection, { window, filters }: Side, page: "compare" | "findings"): string {
  const before = window && { from: 2 * window.from - window.to, to: window.from };
  const wider = before && before.from < range.from ? { from: before.from, to: range.to } : {};
  const dropped = { ...NO_ZOOM, function: null, view: null, sort: null };
  return changed({ ...dropped, ...wider, ...windowParams(before, "base_"), base_filter: filters }, page);
}

function exports(type: string, params: Params, shape: Params): [string, string, string][] {
  const url = (more: Params): string => apiUrl("flamegraph", { ...params, ...more });
  return [
    ["pprof", url({ format: "pprof" }), `${type}.pb.gz`],
    ["Flame graph as SVG", url({ ...shape, format: "svg" }), `${type}.svg`],
    ["Call graph as SVG", url({ format: "callgraph" }), `${type}-calls.svg`],
    ["speedscope", url({ format: "speedscope" }), `${type}.speedscope.json`],
    ["Folded text", url({ format: "folded" }), `${type}.folded`],
  ];
}

function Result({ selection, side }: Props): JSX.Element {
  const [search, shape, pattern, height] = [useSearch(), useShape(), useSearchPattern(), usePanelHeight(400)];
  const params = treeParams(selection, side);
  const top = useApi<Top>("top", params, { keep: true });
  const name = search.get("function");
  const view = name ? "function" : search.get("view") === "graph" ? "graph" : "flame";
  const actions = actionsOf(selection, openFunction);
  const views = [
    { value: "flame", label: "Flame graph" },
    { value: "graph", label: "Call graph" },
    { value: "function", label: "Function" },
  ];
  const choose = (chosen: string): void =>
    update(
      chosen === "function"
        ? { function: top.data?.rows[0]?.function }
        : { view: chosen === "graph" && chosen, function: null },
    );
  const isEmpty = top.data?.summary.total === null;

  return (
    <Paper withBorder p="xs">
      <Group gap="xs" mb={6}>
        <SegmentedControl size="xs" aria-label="View" data={views} value={view} onChange={choose} />
        {view === "flame" && <InvertSwitch />}
        <SearchBox />
        <MatchedShare params={params} total={top.isPlaceholderData ? null : (top.data?.summary.total ?? null)} />
        <Group gap={6} ml="auto">
          <Button size="xs" component="a" href={comparison(selection, side, "findings")}>
            What is wrong?
          </Button>
          <Button size="xs" variant="default" component="a" href={comparison(selection, side, "compare")}>
            Compare with before
          </Button>
          <Button size="xs" variant="default" component="a" href={href("sql", { q: asSql(selection, side) })}>
            Open as SQL
          </Button>
          <ExportMenu files={exports(selection.type, params, { ...shape, zoom: search.get("zoom") })} />
        </Group>
      </Group>
      {(top.isPending || top.isError || isEmpty) && (
        <Async reply={top} height={height}>
          {({ summary }) => (
            <Empty title="No profiles in this selection">
              <Notes notes={summary.notes} />
              <Button size="xs" onClick={() => update({ ...newestData(selection, selection.service), filter: null })}>
                Go to the newest data
              </Button>
            </Empty>
          )}
        </Async>
      )}
      <div hidden={top.isPending || top.isError || isEmpty}>
        {top.data && !top.isError && !isEmpty && (
          <Async reply={top}>
            {({ summary }) => (
              <>
                <SummaryLine summary={summary} />
                <Notes notes={summary.notes} />
              </>
            )}
          </Async>
        )}
        <div className="split">
          <div>
            {name && (
              <FunctionView
                name={name}
                params={params}
                top={top}
                actions={actions}
                search={pattern?.here}
                height={height}
              />
            )}
            {view === "graph" && (
              <Guard>
                <CallGraph params={params} link={openFunction} search={pattern?.here} height={height + 30} />
              </Guard>
            )}
            {view === "flame" && (
              <FlameGraph
                label="Flame graph"
                route="flamegraph"
                params={{ ...params, ...shape }}
                zoomParam="zoom"
                actions={actions}
                search={pattern?.here}
                maxHeight={height}
              />
            )}
          </div>
          {top.data && !top.isError && !isEmpty && (
            <Async reply={top}>
              {({ rows, summary }) => (
                <FunctionTable
                  rows={rows}
                  columns={columns(summary)}
                  search={pattern?.here}
                  link={openFunction}
                  maxHeight={height + 30}
                />
              )}
            </Async>
          )}
        </div>
      </div>
    </Paper>
  );
}
