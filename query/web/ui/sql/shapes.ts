// What a result's rows can be drawn as. No DOM.

import type { FlameNode } from "../api/types";
import type { Line } from "../timeline/align";
import { columnNamed, columnsOf, type Grid, type Row } from "./grid";

/** The positions of the columns that a chart is made of. */
export interface Axes {
  /** Times give lines, and anything else gives bars. */
  x: number;
  y: number;
  /** What tells lines apart. */
  split: number[];
}

export type Picture = { lines: Line[] } | { bars: [string, number][] };

/** These name a place, and measure nothing. */
const NO_MEASURES = ["line", "level", "round"];
/** Units, and what their values are multiplied by to be in the unit that `amount` takes. */
export const UNITS: Record<string, [string, number]> = {
  count: ["count", 1],
  nanoseconds: ["nanoseconds", 1],
  seconds: ["nanoseconds", 1e9],
  cores: ["cores", 1],
  bytes: ["bytes", 1],
  "bytes/s": ["bytes/s", 1],
};

export function usualAxes(grid: Grid): Axes | null {
  const [[time], texts, numbers] = [columnsOf(grid, "time"), columnsOf(grid, "text"), columnsOf(grid, "number")];
  const x = time ?? texts[0] ?? numbers[0];
  const others = numbers.filter((at) => at !== x);
  const y = others.find((at) => !NO_MEASURES.includes(grid.columns[at]?.name ?? "")) ?? numbers.at(-1);
  return x === undefined || y === undefined ? null : { x, y, split: texts.filter((at) => at !== x) };
}

/** By the column's name, or else by a column `unit` that has one value. */
export function usualUnit(grid: Grid, y: number): string {
  const [name, unit] = [grid.columns[y]?.name ?? "", columnNamed(grid, "unit")];
  const stated = new Set(grid.rows.map((row) => row[unit]));
  const isStated = (one: string): boolean => /^(value|self|total)$/.test(name) && stated.size === 1 && stated.has(one);
  return Object.keys(UNITS).find((one) => name.split("_").includes(one) || isStated(one)) ?? "count";
}

/** A time without a zone is UTC, as everywhere in SQL here. */
function timeOf(text: string): number {
  return Date.parse(/T[\d:.]+$/.test(text) ? `${text}Z` : text);
}

export function chartOf({ columns, rows: all }: Grid, { x, y, split }: Axes, factor: number): Picture {
  const rows = all.filter((row) => Number.isFinite(Number(row[y] ?? Number.NaN)));
  const nameOf = (row: Row, parts: number[]): string => parts.map((at) => row[at] ?? "NULL").join(" ");
  if (columns[x]?.kind !== "time") return { bars: rows.map((row) => [nameOf(row, [x]), Number(row[y]) * factor]) };
  const groups = Map.groupBy(
    rows.filter((row) => row[x] !== null),
    (row) => nameOf(row, split) || (columns[y]?.name ?? ""),
  );
  const point = (row: Row): [number, number] => [timeOf(row[x] ?? ""), Number(row[y]) * factor];
  return { lines: [...groups].map(([name, own]) => ({ name, points: own.map(point).sort((a, b) => a[0] - b[0]) })) };
}

/** Names from the root on, a value, and in a diff the baseline's. */
type Stack = [string[], number, number?];

interface Branch {
  figures: Required<Pick<FlameNode, "self" | "total" | "width" | "base_self" | "base_total">>;
  children: Map<string, Branch>;
}

function fromStacks(stacks: Stack[]): FlameNode[] {
  const branch = (): Branch => ({
    figures: { self: 0, total: 0, width: 0, base_self: 0, base_total: 0 },
    children: new Map(),
  });
  const root = branch();
  for (const [stack, value, base = 0] of stacks) {
    const path = [root];
    for (const name of stack) {
      const { children } = path.at(-1) ?? root;
      path.push(children.get(name) ?? children.set(name, branch()).get(name) ?? root);
    }
    for (const { figures } of path) {
      figures.total += value;
      figures.base_total += base;
      figures.width += Math.abs(value) + Math.abs(base);
    }
    const { figures } = path.at(-1) ?? root;
    figures.self += value;
    figures.base_self += base;
  }
  const [nodes, open]: [FlameNode[], [string, Branch, number][]] = [[], [["total", root, 0]]];
  for (let next = open.pop(); next; next = open.pop()) {
    const [name, { figures, children }, level] = next;
    nodes.push({ id: String(nodes.length), level, name, ...figures });
    for (const [name, child] of children) open.push([name, child, level + 1]);
  }
  return nodes;
}

/** From the rows of `flamegraph(…)` or `diff_flamegraph(…)`, or from a list of names and a number in each row. */
export function flameOf(grid: Grid): { nodes: FlameNode[]; isDiff: boolean } | null {
  const named = (name: string): number => columnNamed(grid, name);
  const [[stack], numbers, { rows }] = [columnsOf(grid, "list"), columnsOf(grid, "number"), grid];
  const value = numbers.includes(named("value")) ? named("value") : numbers[0];
  if (stack !== undefined && value !== undefined) {
    const stacks = rows.map(
      (row): Stack => [(JSON.parse(row[stack] ?? "[]") as unknown[]).map(String), Number(row[value])],
    );
    return { nodes: fromStacks(stacks), isDiff: false };
  }
  const [level, self, label, right] = [named("level"), named("self"), named("label"), named("selfRight")];
  if (!numbers.includes(level) || !numbers.includes(self) || label < 0) return null;
  const [path, stacks, isDiff]: [string[], Stack[], boolean] = [[], [], right >= 0];
  for (const [at, row] of rows.entries()) {
    const depth = Number(row[level]);
    // Sorted or filtered, the rows would make a tree that never was.
    if (!(depth <= path.length && depth >= Math.min(at, 1))) return null;
    path.splice(depth, path.length, row[label] ?? "NULL");
    stacks.push(isDiff ? [path.slice(1), Number(row[right]), Number(row[self])] : [path.slice(1), Number(row[self])]);
  }
  const nodes = fromStacks(stacks);
  const isCut =
    named("value") >= 0 && nodes[0]?.[isDiff ? "base_total" : "total"] !== Number(rows[0]?.[named("value")]);
  return isCut ? null : { nodes, isDiff };
}
