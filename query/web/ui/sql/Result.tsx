import { Group, Text } from "@mantine/core";
import { type JSX, useMemo, useState } from "react";
import type { Basis } from "../api/types";
import { Choice, plain } from "../controls/Choice";
import { FlameCanvas } from "../flame/FlameCanvas";
import { amount, counted } from "../lib/units";
import { update, useParam, useSearch } from "../lib/url";
import { Empty } from "../parts/Async";
import { Scroll } from "../parts/Scroll";
import { ShowMore } from "../parts/ShowMore";
import type { Line } from "../timeline/align";
import { Chart } from "../timeline/Chart";
import { columnNamed, columnsOf, type Grid } from "./grid";
import { type Axes, chartOf, flameOf, UNITS, usualAxes, usualUnit } from "./shapes";

const PAGE_ROWS = 200;
const MAX_BARS = 100;
const LONGEST_CELL = 400;
/** The choices of a chart in the URL, which another statement leaves behind. */
export const NO_CHART = { x: null, y: null, split: null, unit: null, zoom: null };

export function ResultTable({ grid: { columns, rows } }: { grid: Grid }): JSX.Element {
  const [limit, setLimit] = useState(PAGE_ROWS);
  const places = [...columns.keys()];
  const align = (at: number): string => (columns[at]?.kind === "number" ? "number" : "");
  const cut = (text: string): string => (text.length > LONGEST_CELL ? `${text.slice(0, LONGEST_CELL)}…` : text);
  return (
    <Scroll label="Rows" maxHeight="62vh">
      <table className="dense" aria-label="Result">
        <thead>
          <tr>
            {places.map((at) => (
              <th key={at} className={align(at)}>
                {columns[at]?.name}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, limit).map((row, place) => (
            // biome-ignore lint/suspicious/noArrayIndexKey: a row has nothing else to be known by.
            <tr key={place}>
              {places.map((at) => (
                <td key={at} className={`${row[at] === null ? "null" : "mono"} ${align(at)}`}>
                  {cut(row[at] ?? "NULL")}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > limit && (
        <ShowMore limit={limit} onLimit={setLimit}>
          Show more of {counted(rows.length, "row")}
        </ShowMore>
      )}
    </Scroll>
  );
}

function Lines({ lines, unit, column }: { lines: Line[]; unit: string; column: string }): JSX.Element {
  const times = lines.flatMap(({ points }) => [points[0]?.[0] ?? 0, points.at(-1)?.[0] ?? 0]).sort((a, b) => a - b);
  const [from, to] = [times[0] ?? 0, times.at(-1) ?? 0];
  const margin = (to - from) / 100 || 60_000;
  const range = { from: from - margin, to: to + margin };
  return <Chart label="Result chart" caption={column} lines={lines} unit={unit} range={range} height={340} />;
}

function Bars({ bars: all, unit, column }: { bars: [string, number][]; unit: string; column: string }): JSX.Element {
  const bars = all.slice(0, MAX_BARS);
  const largest = Math.max(...bars.map(([, value]) => Math.abs(value)));
  const text = (value: number): string =>
    unit === "count" && Math.abs(value) < 100 ? String(Number(value.toPrecision(4))) : amount(value, unit);
  return (
    <table className="dense fixed" aria-label="Result chart">
      {all.length > MAX_BARS && <caption>The first {MAX_BARS} rows</caption>}
      <thead>
        <tr>
          <td style={{ width: "42%" }} />
          <th className="number" style={{ width: 150 }}>
            {column}
          </th>
          <td />
        </tr>
      </thead>
      <tbody>
        {bars.map(([name, value], at) => (
          // biome-ignore lint/suspicious/noArrayIndexKey: names may repeat.
          <tr key={at}>
            <td className="name">{name}</td>
            <td className="number">{text(value)}</td>
            <td>
              <div
                className={value < 0 ? "bar negative" : "bar"}
                style={{ width: `${(100 * Math.abs(value)) / largest}%` }}
              />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** A result does not say what its numbers measure, so the user can. */
function useUnit(grid: Grid, column: number): { unit: string; factor: number; choice: JSX.Element } {
  const name = useParam("unit") || usualUnit(grid, column);
  const [unit, factor] = UNITS[name] ?? ["count", 1];
  const choice = (
    <Choice label="Unit" value={name} options={plain(Object.keys(UNITS))} onChange={(own) => update({ unit: own })} />
  );
  return { unit, factor, choice };
}

function Plot({ grid, usual }: { grid: Grid; usual: Axes }): JSX.Element {
  const search = useSearch();
  const axes = useMemo((): Axes => {
    const chosen = (name: string): number | null =>
      grid.columns[Number(search.get(name) ?? -1)] ? Number(search.get(name)) : null;
    const split = chosen("split");
    return { x: chosen("x") ?? usual.x, y: chosen("y") ?? usual.y, split: split === null ? usual.split : [split] };
  }, [grid, usual, search]);
  const { unit, factor, choice } = useUnit(grid, axes.y);
  const picture = useMemo(() => chartOf(grid, axes, factor), [grid, axes, factor]);
  const options = (places: number[]): [string, string][] =>
    places.map((at) => [String(at), grid.columns[at]?.name ?? ""]);
  const [all, column] = [options([...grid.columns.keys()]), grid.columns[axes.y]?.name ?? ""];
  return (
    <>
      <Group gap="sm" mb="xs">
        <Choice
          label="Value"
          value={String(axes.y)}
          options={options(columnsOf(grid, "number"))}
          onChange={(y) => update({ y, unit: null })}
        />
        {choice}
        <Choice label="For each" value={String(axes.x)} options={all} onChange={(x) => update({ x })} />
        {"lines" in picture && (
          <Choice
            label="Lines by"
            value={search.get("split") ?? ""}
            options={[["", "all texts"], ...all]}
            onChange={(split) => update({ split })}
          />
        )}
      </Group>
      {"lines" in picture ? (
        <Lines {...picture} unit={unit} column={column} />
      ) : (
        <Bars {...picture} unit={unit} column={column} />
      )}
    </>
  );
}

export function ResultChart({ grid }: { grid: Grid }): JSX.Element {
  const usual = useMemo(() => usualAxes(grid), [grid]);
  if (usual) return <Plot grid={grid} usual={usual} />;
  return (
    <Empty title="These rows make no chart">
      <Text size="sm">Select a number, and beside it a time for lines or a name for bars.</Text>
    </Empty>
  );
}

export function ResultFlame({ grid }: { grid: Grid }): JSX.Element {
  const [flame, zoom] = [useMemo(() => flameOf(grid), [grid]), useParam("zoom")];
  const { unit, factor, choice } = useUnit(grid, columnNamed(grid, "value"));
  const nodes = useMemo(
    () =>
      flame?.nodes.map((node) => ({
        ...node,
        self: node.self * factor,
        total: node.total * factor,
        width: node.width * factor,
      })),
    [flame, factor],
  );
  if (!flame || !nodes) {
    return (
      <Empty title="These rows make no flame graph">
        <Text size="sm">Select all of flamegraph(…) in its own order, or a stack and a value from samples.</Text>
      </Empty>
    );
  }
  const basis: Basis = { rates: false, per: "total", unit, base_factor: factor, factor: 1 };
  return (
    <>
      <Group gap="sm" mb="xs">
        {choice}
        {flame.isDiff && <Text size="xs">The colours compare the two sides' totals, not their rates.</Text>}
      </Group>
      <FlameCanvas
        label="Result flame graph"
        nodes={nodes}
        scale={{ summary: { unit, rate_unit: "", rate_seconds: null }, basis: flame.isDiff ? basis : undefined }}
        zoom={zoom}
        onZoom={(id) => update({ zoom: id })}
        actions={[]}
        maxHeight={520}
      />
    </>
  );
}
