// Puts series on one time axis. No DOM.

import type { Span } from "../lib/time";

export interface Line {
  name: string;
  /** Milliseconds and value, in the order of time. */
  points: [number, number][];
}

export interface Aligned {
  times: number[];
  /** Per line and time: null breaks the line, and undefined lets it pass. */
  values: (number | null | undefined)[][];
}

/** So much longer than a line's usual spacing, a wait is a gap. */
const GAP = 1.75;
const SHORTEST_PX = 3;

/** The lower quartile, since a line that is mostly gaps has a long median. */
function usualSpacing(points: Line["points"]): number {
  const spacings = points.slice(1).map(([time], at) => time - (points[at]?.[0] ?? time));
  return spacings.sort((a, b) => a - b)[Math.floor(spacings.length / 4)] ?? 0;
}

/** Missing data is a break in the line, never a zero, and never bridged. */
export function align(lines: Line[]): Aligned {
  const cells = lines.map(({ points }) => {
    const [usual, own] = [usualSpacing(points), new Map<number, number | null>(points)];
    points.forEach(([time], at) => {
      if ((points[at + 1]?.[0] ?? time) - time > GAP * usual) own.set(time + usual, null);
    });
    return own;
  });
  const times = [...new Set(cells.flatMap((own) => [...own.keys()]))].sort((a, b) => a - b);
  return { times, values: cells.map((own) => times.map((time) => own.get(time))) };
}

/** The place at which each stretch of a line starts, if it is too short to show without a dot. */
export function lonePoints(values: Aligned["values"][number], pixelAt: (place: number) => number): number[] {
  const stretches: number[][] = [[]];
  for (const [place, value] of values.entries()) {
    if (value === null) stretches.push([]);
    else if (value !== undefined) stretches.at(-1)?.push(place);
  }
  const isShort = (places: number[]): boolean => pixelAt(places.at(-1) ?? 0) - pixelAt(places[0] ?? 0) < SHORTEST_PX;
  return stretches.filter(isShort).flatMap((places) => places.slice(0, 1));
}

/** The largest lines by their mean, in the order of their names, so that colours stay put. */
export function largest(lines: Line[], limit: number): Line[] {
  const mean = ({ points }: Line): number =>
    points.reduce((sum, [, value]) => sum + Math.abs(value), 0) / points.length;
  const kept = lines.map((line) => ({ line, mean: mean(line) })).sort((a, b) => b.mean - a.mean);
  return kept
    .slice(0, limit)
    .map(({ line }) => line)
    .sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
}

/** A point stands at the start of its step. A window drawn around it must hold what the point counts. */
export function withWholeSteps({ from, to }: Span, lines: Line[], stepMs: number, limit: number): Span {
  const times = lines.flatMap(({ points }) => points.map(([time]) => time)).filter((time) => from <= time && time < to);
  const end = times.reduce((last, time) => Math.max(last, (Math.floor(time / stepMs) + 1) * stepMs), to);
  return { from, to: Math.min(end, limit) };
}

/** A window as long as `span`, or as a step, that holds the step nearest to it. `starts` are the steps with data. */
export function nearestWindow(starts: number[], stepMs: number, span: Span): Span | null {
  const distance = (start: number): number => Math.max(span.from - start - stepMs, start - span.to);
  const [nearest] = starts.toSorted((a, b) => distance(a) - distance(b));
  if (nearest === undefined) return null;
  const length = Math.max(span.to - span.from, stepMs);
  const from = nearest < span.from ? nearest + stepMs - length : nearest;
  return { from, to: from + length };
}

const HEAT_COLUMNS = 60;

/** Each line's mean in each column of the range, or null where it has no point. The highest comes first. */
export function heatRows(
  lines: Line[],
  range: Span,
  stepMs: number,
): { name: string; cells: (number | null)[]; peak: number }[] {
  const width = stepMs * Math.ceil((range.to - range.from) / stepMs / HEAT_COLUMNS);
  const first = Math.floor(range.from / width);
  const rows = lines.map(({ name, points }) => {
    const columns = Array.from({ length: Math.ceil(range.to / width) - first }, (): number[] => []);
    for (const [time, value] of points) columns[Math.floor(time / width) - first]?.push(value);
    const cells = columns.map((own) => (own.length > 0 ? own.reduce((sum, value) => sum + value) / own.length : null));
    return { name, cells, peak: Math.max(...cells.map((value) => Math.abs(value ?? 0))) };
  });
  return rows.sort((a, b) => b.peak - a.peak);
}
