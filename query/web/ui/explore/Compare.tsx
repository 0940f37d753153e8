import { Button, Group, Menu, Paper, SegmentedControl, SimpleGrid, Stack, Switch, Text, Title } from "@mantine/core";
import { type JSX, useMemo } from "react";
import { apiUrl, useApi } from "../api/client";
import type { Basis, DiffFlameGraph, DiffRow, Summary } from "../api/types";
import { Filters, useLabels } from "../controls/Filters";
import { WindowPicker } from "../controls/RangePicker";
import { changeColor, scaled } from "../flame/colors";
import { FlameGraph } from "../flame/FlameGraph";
import { useDark } from "../lib/hooks";
import { equals, matcherText } from "../lib/selector";
import { spanText } from "../lib/time";
import { amount, change, growth } from "../lib/units";
import { changed, type Params, update, useResolvedParams, useSearch } from "../lib/url";
import { Async } from "../parts/Async";
import { type Column, FunctionTable } from "../parts/FunctionTable";
import { Notes, SummaryLine } from "../parts/SummaryLine";
import { Timeline } from "../timeline/Timeline";
import { SelectionBar, WithSelection } from "./Frame";
import { NoProfiles } from "./NoProfiles";
import {
  baseParams,
  NO_ZOOM,
  pinnedParams,
  type Selection,
  type Side,
  seriesParams,
  sides,
  treeParams,
  windowParams,
} from "./selection";
import {
  actionsOf,
  type ExportFile,
  ExportMenu,
  FramesMenu,
  GroupBy,
  InvertSwitch,
  OPENED_FUNCTION,
  SearchBox,
  useFrames,
  useGroupBy,
  usePanelHeight,
  useShape,
  type Zooms,
} from "./tools";

const DIRECTIONS = [
  { value: "all", label: "All" },
  { value: "grew", label: "Grew" },
  { value: "shrank", label: "Shrank" },
];
const BASE = "base_";
const CHOICES_LISTED = 30;

export function Compare(): JSX.Element {
  return <WithSelection>{(selection) => <Page selection={selection} />}</WithSelection>;
}

function Shortcuts({ selection }: { selection: Selection }): JSX.Element {
  const labels = useLabels(selection).data?.labels ?? {};
  const choose = (base: string[], now: string[]) => (): void =>
    update({ base_filter: base, filter: now, ...windowParams(null), ...windowParams(null, BASE), ...NO_ZOOM });
  const several = (values: string[] = []): string[] =>
    values.length > 1
      ? values.toSorted((a, b) => a.localeCompare(b, "en", { numeric: true })).slice(0, CHOICES_LISTED)
      : [];
  const [instances, versions] = [several(labels.instance), several(labels.version)];
  return (
    <Menu position="bottom-start" shadow="md">
      <Menu.Target>
        <Button size="xs" variant="default">
          Compare what?
        </Button>
      </Menu.Target>
      <Menu.Dropdown mah={480} style={{ overflowY: "auto" }}>
        <Menu.Item onClick={choose([], [])}>The second half of the time with the first</Menu.Item>
        {versions.length > 0 && <Menu.Label>A version with the one before</Menu.Label>}
        {versions.slice(1).map((version, at) => (
          <Menu.Item
            key={version}
            onClick={choose([equals("version", versions[at] ?? "")], [equals("version", version)])}
          >
            {version} with {versions[at]}
          </Menu.Item>
        ))}
        {instances.length > 0 && <Menu.Label>An instance with its peers</Menu.Label>}
        {instances.map((value) => (
          <Menu.Item
            key={value}
            onClick={choose([matcherText({ name: "instance", operator: "!=", value })], [equals("instance", value)])}
          >
            {value}
          </Menu.Item>
        ))}
      </Menu.Dropdown>
    </Menu>
  );
}

interface SideProps {
  title: string;
  prefix: string;
  selection: Selection;
  side: Side;
  summary?: Summary;
}

function SidePanel({ title, prefix, selection, side, summary }: SideProps): JSX.Element {
  const groupBy = useGroupBy(selection);
  const setFilters = (filters: string[]): void => update({ [`${prefix}filter`]: filters });
  return (
    <Paper withBorder px="xs" py={6} component="section" aria-label={title}>
      <Group gap="xs">
        <Title order={2} size="h6">
          {title}
        </Title>
        <Filters selection={selection} filters={side.filters} onChange={setFilters} />
        <Group ml="auto">
          <WindowPicker
            label={`${title} window`}
            text={spanText(side.span, selection.zone)}
            span={side.span}
            onChange={(chosen) => update(windowParams(chosen, prefix))}
          />
        </Group>
      </Group>
      <Timeline
        label={`${title} timeline`}
        params={seriesParams(selection, side)}
        groupBy={groupBy}
        selection={selection}
        window={side.span}
        onWindow={(chosen) => update(windowParams(chosen, prefix))}
        onLine={(value) => setFilters([...new Set([...side.filters, equals(groupBy, value)])])}
        height={90}
      />
      <div style={{ minHeight: 22 }}>{summary && <SummaryLine summary={summary} />}</div>
    </Paper>
  );
}

function columnsOf(rows: DiffRow[], basis: Basis, dark: boolean): Column<DiffRow>[] {
  return (["self", "total"] as const).map((key) => {
    const of = (row: DiffRow): number => row[`${key}_change`];
    const largest = rows.reduce((most, row) => Math.max(most, Math.abs(of(row))), 0);
    return {
      key,
      title: `${key === "self" ? "Self" : "Total"} change${basis.unit === "cores" ? ", cores" : ""}`,
      text: (row) =>
        `${change(of(row), basis.unit).replace(" cores", "")} ${growth(...scaled(row[`base_${key}`], row[key], basis)).padStart(7, "\u2007")}`,
      rank: (row) => Math.abs(of(row)),
      bar: (row) => [
        of(row) / largest,
        `color-mix(in srgb, ${changeColor(Math.sign(of(row)), dark)} 55%, transparent)`,
      ],
      width: basis.unit === "cores" ? 138 : 150,
    };
  });
}

function Verdict({ diff: { base, summary, basis } }: { diff: DiffFlameGraph }): JSX.Element {
  const dark = useDark();
  const [before, now] = scaled(base.total ?? 0, summary.total ?? 0, basis);
  const scale = [-1, -0.3, 0, 0.3, 1].map((strength) => changeColor(strength, dark)).join(",");
  return (
    <Group gap="xs" justify="space-between">
      <Text size="sm" c="dimmed" data-testid="verdict">
        <Text span fw={700} c="var(--mantine-color-text)" mr={8}>
          {change(now - before, basis.unit)} ({growth(before, now) || "0%"})
        </Text>
        {amount(before, basis.unit)} → {amount(now, basis.unit)}
        {Math.max(base.instances, summary.instances) > 1 && (basis.per === "instance" ? " per instance" : " in all")}
      </Text>
      <Group gap={6} fz="xs" c="dimmed">
        A frame's total is less
        <span style={{ width: 90, height: 10, borderRadius: 2, background: `linear-gradient(to right, ${scale})` }} />
        more. Its width is both sides together.
      </Group>
    </Group>
  );
}

function figuresText({ basis, summary }: DiffFlameGraph): string {
  const nature = basis.rates ? "rates" : summary.kind === "gauge" ? "levels" : "totals";
  return `Changes in ${nature}, ${basis.per === "instance" ? "per instance" : "of all instances together"}`;
}

function Table({
  diff,
  link,
  height,
}: {
  diff: DiffFlameGraph;
  link?: (name: string) => string;
  height: number;
}): JSX.Element {
  const [dark, direction] = [useDark(), useSearch().get("only") ?? "all"];
  const columns = useMemo(() => columnsOf(diff.rows ?? [], diff.basis, dark), [diff, dark]);
  const rows = useMemo(() => {
    const sign = { grew: 1, shrank: -1 }[direction];
    return (diff.rows ?? []).filter((row) => !sign || Math.sign(row.total_change || row.self_change) === sign);
  }, [diff, direction]);
  return (
    <div>
      <SegmentedControl
        size="xs"
        aria-label="Functions listed"
        data={DIRECTIONS}
        value={direction}
        onChange={(only) => update({ only: only !== "all" && only }, true)}
      />
      <FunctionTable
        rows={rows}
        columns={columns}
        caption={figuresText(diff)}
        leading={diff.causes}
        link={link}
        maxHeight={height}
      />
    </div>
  );
}

function Page({ selection }: { selection: Selection }): JSX.Element {
  const [search, frames, shape, height] = [useSearch(), useFrames(), useShape(), usePanelHeight(390)];
  const [base, side] = sides(search, selection);
  const resolved = pinnedParams(selection, side.span, base.span);
  useResolvedParams(resolved);
  const absolute = search.has("absolute");
  const compared = { ...baseParams(base), absolute, per: search.get("per") };
  const params: Params = { ...treeParams(selection, side), ...compared, ...frames, ...shape };
  const diff = useApi<DiffFlameGraph>("diff-flamegraph", { ...params, table: true }, { keep: true });
  const fresh = diff.isPlaceholderData ? undefined : diff.data;
  const isPerInstance = (search.get("per") ?? diff.data?.basis.per) === "instance";
  const gone = useMemo(() => new Set(diff.data?.rows?.flatMap((row) => (row.total ? [] : row.function))), [diff.data]);
  const open = (name: string): string => {
    const { filters, span } = gone.has(name) ? base : side;
    const dropped = {
      ...windowParams(null, BASE),
      base_filter: null,
      absolute: null,
      per: null,
      sort: null,
      only: null,
    };
    return changed(
      { function: name, ...OPENED_FUNCTION, ...windowParams(span), filter: filters, ...dropped },
      "explore",
    );
  };
  const swap = (): void =>
    update({
      filter: base.filters,
      base_filter: side.filters,
      ...windowParams(base.span),
      ...windowParams(side.span, BASE),
    });
  const files = ({ zoom }: Zooms): ExportFile[] => {
    const part = { ...frames, zoom, invert: !!zoom && shape.invert, format: "pprof" };
    const pprof = (one: Side): string => apiUrl("flamegraph", { ...treeParams(selection, one), ...part });
    return [
      ["Diff as SVG", apiUrl("diff-flamegraph", { ...params, zoom, format: "svg" }), "diff.svg"],
      ["Baseline as pprof", pprof(base), "baseline.pb.gz"],
      ["Comparison as pprof", pprof(side), "comparison.pb.gz"],
    ];
  };
  const judged = { ...OPENED_FUNCTION, ...windowParams(side.span), ...windowParams(base.span, BASE), hide: null };

  return (
    <Stack gap="xs">
      <SelectionBar selection={selection}>
        <GroupBy selection={selection} />
        <Shortcuts selection={selection} />
        <Button size="xs" variant="default" onClick={swap}>
          Swap sides
        </Button>
      </SelectionBar>
      <SimpleGrid cols={2} spacing="xs">
        <SidePanel title="Baseline" prefix={BASE} selection={selection} side={base} summary={fresh?.base} />
        <SidePanel title="Comparison" prefix="" selection={selection} side={side} summary={fresh?.summary} />
      </SimpleGrid>
      <Paper withBorder p="xs">
        <Group gap="xs" mb={6}>
          <InvertSwitch />
          <FramesMenu />
          <SearchBox />
          <Switch
            size="xs"
            label="Totals, not rates"
            checked={absolute}
            onChange={() => update({ absolute: !absolute })}
          />
          <Switch
            size="xs"
            label="Per instance"
            checked={isPerInstance}
            onChange={() => update({ per: isPerInstance ? "total" : "instance" })}
          />
          <Group ml="auto" gap={6}>
            <Button size="xs" component="a" href={changed(judged, "findings")}>
              Which changes are real?
            </Button>
            <ExportMenu files={files} />
          </Group>
        </Group>
        <Async reply={diff} what="the stacks of both sides" height={height}>
          {(data) => {
            const ownNotes = data.base.notes.filter((note) => !data.summary.notes.includes(note));
            const notes = [...ownNotes.map((note) => `Baseline: ${note}`), ...data.summary.notes];
            if (data.base.total === null)
              return (
                <NoProfiles
                  title="The baseline has no profiles"
                  selection={selection}
                  side={base}
                  notes={notes}
                  prefix={BASE}
                />
              );
            if (data.summary.total === null)
              return (
                <NoProfiles
                  title="The comparison has no profiles"
                  selection={selection}
                  side={side}
                  notes={notes}
                  prefix=""
                />
              );
            return (
              <>
                <Verdict diff={data} />
                <Notes notes={notes} />
                <div className="split">
                  <div>
                    <FlameGraph
                      label="Diff flame graph"
                      route="diff-flamegraph"
                      params={params}
                      whole={diff}
                      zoomParam="zoom"
                      actions={frames.by ? [] : actionsOf(selection, open)}
                      show={data.causes?.[0]}
                      maxHeight={height}
                    />
                  </div>
                  <Table diff={data} link={frames.by ? undefined : open} height={height} />
                </div>
              </>
            );
          }}
        </Async>
      </Paper>
    </Stack>
  );
}
