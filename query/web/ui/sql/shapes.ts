// What a result's rows can be drawn as. No DOM.

import type { FlameNode } from "../api/types";
import type { Line } from "../timeline/align";

export type Row = Record<string, unknown>;

/** Integers that a double cannot hold stay exact, as `bigint`. */
export function parseRows(json: string): Row[] {
  if (!/\d{16}/.test(json)) return JSON.parse(json);
  return JSON.parse(json, (_, value: unknown, context?: { source?: string }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "")
      ? BigInt(context?.source ?? "")
      : value,
  );
}

export function cellText(value: unknown): string {
  if (value === null || value === undefined) return "NULL";
  return typeof value === "object"
    ? JSON.stringify(value, (_, part) => (typeof part === "bigint" ? String(part) : part))
    : String(value);
}

export const isNumber = (value: unknown): boolean => typeof value === "number" || typeof value === "bigint";
const isTime = (value: unknown): boolean => typeof value === "string" && /^\d{4}-\d\d-\d\d(T|$)/.test(value);

/** A time without a zone is UTC, as everywhere in SQL here. */
function timeOf(text: string): number {
  return Date.parse(/T[\d:.]+$/.test(text) ? `${text}Z` : text);
}

export function columnsWhere(rows: Row[], test: (value: unknown) => boolean): string[] {
  const holds = (name: string): boolean =>
    rows.some((row) => row[name] !== null) && rows.every((row) => row[name] === null || test(row[name]));
  return Object.keys(rows[0] ?? {}).filter(holds);
}

export type Picture = { lines: Line[] } | { bars: [string, number][]; column: string } | null;

/** Lines if there is a column of times, or else bars. Columns of anything else name them. */
export function chartOf(rows: Row[]): Picture {
  const [[time], numbers] = [columnsWhere(rows, isTime), columnsWhere(rows, isNumber)];
  const names = Object.keys(rows[0] ?? {}).filter((name) => name !== time && !numbers.includes(name));
  const nameOf = (row: Row): string => names.map((name) => cellText(row[name])).join(" ");
  const column = numbers.at(names.length > 0 || time ? 0 : -1);
  if (!column) return null;
  if (!time) {
    const label = (row: Row): string => nameOf(row) || cellText(row[numbers[0] ?? column]);
    return { column, bars: rows.filter((row) => row[column] !== null).map((row) => [label(row), Number(row[column])]) };
  }
  const lines = new Map<string, Line["points"]>();
  for (const row of rows.filter((row) => row[time] !== null)) {
    for (const number of (names.length > 0 ? [column] : numbers).filter((number) => row[number] !== null)) {
      const name = nameOf(row) || number;
      if (!lines.has(name)) lines.set(name, []);
      lines.get(name)?.push([timeOf(String(row[time])), Number(row[number])]);
    }
  }
  return { lines: [...lines].map(([name, points]) => ({ name, points: points.sort((a, b) => a[0] - b[0]) })) };
}

interface Branch {
  own: number;
  total: number;
  width: number;
  children: Map<string, Branch>;
}

function fromStacks(stacks: [string[], number][]): FlameNode[] {
  const branch = (): Branch => ({ own: 0, total: 0, width: 0, children: new Map() });
  const root = branch();
  for (const [stack, value] of stacks) {
    const path = [root];
    for (const name of stack) {
      const { children } = path.at(-1) ?? root;
      path.push(children.get(name) ?? children.set(name, branch()).get(name) ?? root);
    }
    for (const step of path) Object.assign(step, { total: step.total + value, width: step.width + Math.abs(value) });
    (path.at(-1) ?? root).own += value;
  }
  const [nodes, open]: [FlameNode[], [string, Branch, number][]] = [[], [["total", root, 0]]];
  for (let next = open.pop(); next; next = open.pop()) {
    const [name, { own, total, width, children }, level] = next;
    nodes.push({ id: String(nodes.length), level, name, self: own, total, width });
    for (const [name, child] of children) open.push([name, child, level + 1]);
  }
  return nodes;
}

/** From the rows of `flamegraph(…)`, or from a list of names and a number in each row. */
export function flameOf(rows: Row[]): FlameNode[] | null {
  const [[stack], numbers] = [columnsWhere(rows, Array.isArray), columnsWhere(rows, isNumber)];
  const value = numbers.includes("value") ? "value" : numbers[0];
  if (stack && value)
    return fromStacks(rows.map((row) => [((row[stack] ?? []) as unknown[]).map(cellText), Number(row[value])]));
  if (!["level", "self"].every((name) => numbers.includes(name)) || !rows.every((row) => "label" in row)) return null;
  const path: string[] = [];
  const stacks: [string[], number][] = [];
  for (const [at, row] of rows.entries()) {
    const level = Number(row.level);
    // Sorted or filtered, the rows would make a tree that never was.
    if (!(level <= path.length && level >= Math.min(at, 1))) return null;
    path.splice(level, path.length, cellText(row.label));
    stacks.push([path.slice(1), Number(row.self)]);
  }
  const nodes = fromStacks(stacks);
  return "value" in (rows[0] ?? {}) && nodes[0]?.total !== Number(rows[0]?.value) ? null : nodes;
}
