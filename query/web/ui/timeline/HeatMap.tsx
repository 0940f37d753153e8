// A row for each line of a timeline, the hottest first, so that one odd instance stands out.

import { Text, UnstyledButton } from "@mantine/core";
import { type JSX, useMemo, useState } from "react";
import type { Span } from "../lib/time";
import { amount, counted } from "../lib/units";
import { ShowMore } from "../parts/ShowMore";
import { heatRows, type Line } from "./align";

interface Props {
  lines: Line[];
  unit: string;
  range: Span;
  stepMs: number;
  height: number;
  onLine: (name: string) => void;
}

const PAGE_ROWS = 20;

/** A cell without data stays empty. */
function gradient(cells: (number | null)[], highest: number): string {
  const stops = cells.map((value, at) => {
    const strength = value === null ? 0 : 8 + 92 * (Math.abs(value) / (highest || 1)) ** 2;
    const [from, to] = [at, at + 1].map((edge) => ((100 * edge) / cells.length).toFixed(2));
    return `rgb(232 89 12 / ${strength.toFixed(0)}%) ${from}% ${to}%`;
  });
  return `linear-gradient(to right, ${stops.join()})`;
}

export function HeatMap({ lines, unit, range: { from, to }, stepMs, height, onLine }: Props): JSX.Element {
  const [limit, setLimit] = useState(PAGE_ROWS);
  const rows = useMemo(() => heatRows(lines, { from, to }, stepMs), [lines, from, to, stepMs]);
  const highest = rows[0]?.peak ?? 0;
  return (
    <section aria-label="Heat map" className="heat">
      <div className="scroll" style={{ height }}>
        {rows.slice(0, limit).map(({ name, cells, peak }) => (
          <UnstyledButton key={name} title={`Open ${name}, at most ${amount(peak, unit)}`} onClick={() => onLine(name)}>
            <span>{name}</span>
            <span style={{ backgroundImage: gradient(cells, highest) }} />
          </UnstyledButton>
        ))}
        {rows.length > limit && (
          <ShowMore limit={limit} onLimit={setLimit}>
            Show more of {counted(rows.length, "row")}
          </ShowMore>
        )}
      </div>
      <Text size="xs" c="dimmed" truncate>
        The same times, hottest first. Darkest is {amount(highest, unit)}.
      </Text>
    </section>
  );
}
