import { Button, Group, Menu, Paper, SimpleGrid, Stack, Switch, Text, Title } from "@mantine/core";
import type { JSX } from "react";
import { apiUrl, useApi } from "../api/client";
import type { Diff, DiffRow, Summary } from "../api/types";
import { Filters, useLabels } from "../controls/Filters";
import { changeColor, scaled } from "../flame/colors";
import { FlameGraph } from "../flame/FlameGraph";
import { useDark, useZone } from "../lib/hooks";
import { equals, matcherText } from "../lib/selector";
import { spanText } from "../lib/time";
import { amount, change, growth } from "../lib/units";
import { changed, type Params, update, useSearch } from "../lib/url";
import { Async, Empty } from "../parts/Async";
import { type Column, FunctionTable } from "../parts/FunctionTable";
import { Notes, SummaryLine } from "../parts/SummaryLine";
import { Timeline } from "../timeline/Timeline";
import { SelectionBar, WithSelection } from "./Frame";
import {
  baseParams,
  NO_ZOOM,
  type Selection,
  type Side,
  seriesParams,
  sides,
  treeParams,
  windowParams,
} from "./selection";
import {
  actionsOf,
  ExportMenu,
  GroupBy,
  InvertSwitch,
  SearchBox,
  useGroupBy,
  usePanelHeight,
  useSearchPattern,
  useShape,
} from "./tools";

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
  const [zone, groupBy] = [useZone(), useGroupBy(selection)];
  const setFilters = (filters: string[]): void => update({ [`${prefix}filter`]: filters });
  return (
    <Paper withBorder px="xs" py={6} component="section" aria-label={title}>
      <Group gap="xs">
        <Title order={2} size="h6">
          {title}
        </Title>
        <Filters selection={selection} filters={side.filters} onChange={setFilters} />
        <Text size="xs" ml="auto">
          {spanText(side.span, zone)}
        </Text>
      </Group>
      <Timeline
        label={`${title} timeline`}
        params={seriesParams(selection, side)}
        groupBy={groupBy}
        range={selection.range}
        window={side.span}
        onWindow={(chosen) => update(windowParams(chosen, prefix))}
        onLine={(value) => setFilters([...new Set([...side.filters, equals(groupBy, value)])])}
        height={110}
      />
      <div style={{ minHeight: 22 }}>{summary && <SummaryLine summary={summary} />}</div>
    </Paper>
  );
}

function columns({ rows, basis }: Diff, dark: boolean): Column<DiffRow>[] {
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

function Verdict({ diff: { base, summary, basis } }: { diff: Diff }): JSX.Element {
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

function Page({ selection }: { selection: Selection }): JSX.Element {
  const [search, shape, pattern, dark, height] = [
    useSearch(),
    useShape(),
    useSearchPattern(),
    useDark(),
    usePanelHeight(410),
  ];
  const [base, side] = sides(search, selection);
  const absolute = search.has("absolute");
  const params: Params = { ...treeParams(selection, side), ...baseParams(base), absolute, per: search.get("per") };
  const diff = useApi<Diff>("diff", params, { keep: true });
  const fresh = diff.isPlaceholderData ? undefined : diff.data;
  const isPerInstance = (search.get("per") ?? diff.data?.basis.per) === "instance";
  const open = (name: string): string =>
    changed(
      {
        function: name,
        ...NO_ZOOM,
        ...windowParams(side.span),
        ...windowParams(null, BASE),
        base_filter: null,
        absolute: null,
        per: null,
        sort: null,
      },
      "explore",
    );
  const svg = apiUrl("diff-flamegraph", { ...params, ...shape, zoom: search.get("zoom"), format: "svg" });
  const pprof = (one: Side): string => apiUrl("flamegraph", { ...treeParams(selection, one), format: "pprof" });

  return (
    <Stack gap="xs">
      <SelectionBar selection={selection}>
        <GroupBy selection={selection} />
        <Shortcuts selection={selection} />
      </SelectionBar>
      <SimpleGrid cols={2} spacing="xs">
        <SidePanel title="Baseline" prefix={BASE} selection={selection} side={base} summary={fresh?.base} />
        <SidePanel title="Comparison" prefix="" selection={selection} side={side} summary={fresh?.summary} />
      </SimpleGrid>
      <Paper withBorder p="xs">
        <Group gap="xs" mb={6}>
          <SearchBox />
          <InvertSwitch />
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
            <Button size="xs" component="a" href={changed({ ...NO_ZOOM, hide: null }, "findings")}>
              Which changes are real?
            </Button>
            <ExportMenu
              files={[
                ["Diff as SVG", svg, "diff.svg"],
                ["Baseline as pprof", pprof(base), "baseline.pb.gz"],
                ["Comparison as pprof", pprof(side), "comparison.pb.gz"],
              ]}
            />
          </Group>
        </Group>
        <Async reply={diff} height={height}>
          {(data) => {
            const notes = [
              ...data.base.notes
                .filter((note) => !data.summary.notes.includes(note))
                .map((note) => `Baseline: ${note}`),
              ...data.summary.notes,
            ];
            if (data.base.total === null || data.summary.total === null) {
              return (
                <Empty title={`The ${data.base.total === null ? "baseline" : "comparison"} has no profiles`}>
                  <Text size="sm">Drag over a part of its timeline that has data, or take a filter away.</Text>
                  <Notes notes={notes} />
                </Empty>
              );
            }
            return (
              <>
                <Verdict diff={data} />
                <Notes notes={notes} />
                <div className="split">
                  <div>
                    <FlameGraph
                      label="Diff flame graph"
                      route="diff-flamegraph"
                      params={{ ...params, ...shape }}
                      zoomParam="zoom"
                      actions={actionsOf(selection, open)}
                      search={pattern?.here}
                      maxHeight={height}
                    />
                  </div>
                  <FunctionTable
                    rows={data.rows}
                    columns={columns(data, dark)}
                    search={pattern?.here}
                    link={open}
                    maxHeight={height + 30}
                  />
                </div>
              </>
            );
          }}
        </Async>
      </Paper>
    </Stack>
  );
}
