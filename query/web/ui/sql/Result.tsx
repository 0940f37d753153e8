import { Text } from "@mantine/core";
import { type JSX, useMemo, useState } from "react";
import { FlameCanvas } from "../flame/FlameCanvas";
import { counted } from "../lib/units";
import { update, useSearch } from "../lib/url";
import { Empty } from "../parts/Async";
import { ShowMore } from "../parts/ShowMore";
import { Chart } from "../timeline/Chart";
import { cellText, chartOf, columnsWhere, flameOf, isNumber, type Row } from "./shapes";

const PAGE_ROWS = 200;
const MAX_BARS = 100;
const LONGEST_CELL = 400;
/** A result does not say what its numbers measure. */
const PLAIN = { summary: { unit: "count", rate_unit: "", rate_seconds: null } };

export function ResultTable({ rows }: { rows: Row[] }): JSX.Element {
  const [limit, setLimit] = useState(PAGE_ROWS);
  const [shown, columns] = [rows.slice(0, limit), Object.keys(rows[0] ?? {})];
  const numbers = columnsWhere(shown, isNumber);
  const cell = (value: unknown): string => cellText(value).replace(new RegExp(`^(.{${LONGEST_CELL}}).+`, "s"), "$1…");
  return (
    <div className="scroll" style={{ maxHeight: "62vh" }}>
      <table className="dense" aria-label="Result">
        <thead>
          <tr>
            {columns.map((name) => (
              <th key={name} className={numbers.includes(name) ? "number" : undefined}>
                {name}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((row, at) => (
            // biome-ignore lint/suspicious/noArrayIndexKey: a row has nothing else to be known by.
            <tr key={at}>
              {columns.map((name) => (
                <td
                  key={name}
                  className={row[name] === null ? "null" : numbers.includes(name) ? "number mono" : "mono"}
                  align={numbers.includes(name) ? "right" : undefined}
                >
                  {cell(row[name])}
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
    </div>
  );
}

export function ResultChart({ rows }: { rows: Row[] }): JSX.Element {
  const picture = useMemo(() => chartOf(rows), [rows]);
  if (!picture) {
    return (
      <Empty title="These rows make no chart">
        <Text size="sm">Select a number, and beside it a time for lines or a name for bars.</Text>
      </Empty>
    );
  }
  if ("lines" in picture) {
    const times = picture.lines.flatMap(({ points }) => [points[0]?.[0] ?? 0, points.at(-1)?.[0] ?? 0]);
    const [from, to] = [
      times.reduce((a, b) => Math.min(a, b), Infinity),
      times.reduce((a, b) => Math.max(a, b), -Infinity),
    ];
    const margin = (to - from) / 100 || 60_000;
    return (
      <Chart
        label="Result chart"
        lines={picture.lines}
        unit="count"
        range={{ from: from - margin, to: to + margin }}
        height={340}
      />
    );
  }
  const bars = picture.bars.slice(0, MAX_BARS);
  const largest = Math.max(...bars.map(([, value]) => Math.abs(value)));
  return (
    <table className="dense fixed" aria-label="Result chart">
      {picture.bars.length > MAX_BARS && <caption>The first {MAX_BARS} rows</caption>}
      <thead>
        <tr>
          <td style={{ width: "42%" }} />
          <th className="number" style={{ width: 130 }}>
            {picture.column}
          </th>
          <td />
        </tr>
      </thead>
      <tbody>
        {bars.map(([name, value], at) => (
          // biome-ignore lint/suspicious/noArrayIndexKey: names may repeat.
          <tr key={at}>
            <td className="name" title={name}>
              <span>{name}</span>
            </td>
            <td className="number">
              {value.toLocaleString("en-US", {
                maximumSignificantDigits: Math.abs(value) < 1000 ? 4 : 21,
                maximumFractionDigits: 0,
                roundingPriority: Math.abs(value) < 1000 ? "morePrecision" : "lessPrecision",
              })}
            </td>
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

export function ResultFlame({ rows }: { rows: Row[] }): JSX.Element {
  const [nodes, zoom] = [useMemo(() => flameOf(rows), [rows]), useSearch().get("zoom") ?? ""];
  if (!nodes) {
    return (
      <Empty title="These rows make no flame graph">
        <Text size="sm">Select all of flamegraph(…) in its own order, or a stack and a value from samples.</Text>
      </Empty>
    );
  }
  return (
    <FlameCanvas
      label="Result flame graph"
      nodes={nodes}
      scale={PLAIN}
      zoom={zoom}
      onZoom={(id) => update({ zoom: id })}
      actions={[]}
      maxHeight={520}
    />
  );
}
