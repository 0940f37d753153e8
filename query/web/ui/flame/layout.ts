// Where each node of a flame graph goes. No canvas, no DOM.

import type { FlameNode } from "../api/types";
import { runEnds } from "./chains";

export interface Tree {
  nodes: FlameNode[];
  /** -1 for the root. */
  parents: Int32Array;
  /** Widest first, and what was cut last. */
  children: number[][];
  /** See `runEnds`. */
  ends: Int32Array;
  /** The sum of all widths without their signs, which shares are of. */
  size: number;
}

export interface Box {
  node: number;
  /** Another node if the box stands for a run of frames, from `node` down to this one. */
  last: number;
  row: number;
  caller?: Box;
  x: number;
  width: number;
}

/** Narrower nodes are not drawn, and so neither is anything below them. */
const NARROWEST_PX = 0.4;

export function buildTree(nodes: FlameNode[]): Tree {
  const parents = new Int32Array(nodes.length).fill(-1);
  const children: number[][] = nodes.map(() => []);
  const path: number[] = [];
  nodes.forEach((node, at) => {
    const parent = path[node.level - 1];
    if (parent !== undefined) {
      parents[at] = parent;
      children[parent]?.push(at);
    }
    path[node.level] = at;
  });
  const rank = (at: number): number => (nodes[at]?.other ? -1 : (nodes[at]?.width ?? 0));
  for (const siblings of children) if (siblings.length > 1) siblings.sort((a, b) => rank(b) - rank(a));
  return { nodes, parents, children, ends: runEnds(nodes, children), size: nodes[0]?.width ?? 0 };
}

/** The node, then its callers. */
export function ancestry(tree: Tree, node: number): number[] {
  const path: number[] = [];
  for (let at = node; at >= 0; at = tree.parents[at] ?? -1) path.push(at);
  return path;
}

/** The nodes that a box stands for, callers first. */
export function runOf(tree: Tree, { node, last }: Pick<Box, "node" | "last">): number[] {
  const run = [last];
  for (let at = last; at !== node; run.push(at)) at = tree.parents[at] ?? node;
  return run.reverse();
}

/**
 * Rows of boxes, each from left to right. `zoom` and its callers take the whole width. A run of frames is
 * one box, unless one of them `staysApart`.
 */
export function layOut(tree: Tree, zoom: number, widthPx: number, staysApart: (node: number) => boolean): Box[][] {
  const endOf = (node: number): number => {
    const last = tree.ends[node] ?? node;
    if (last === node) return node;
    for (let one = last; one !== tree.parents[node]; one = tree.parents[one] ?? -1) {
      if (one === zoom || staysApart(one)) return node;
    }
    return last;
  };
  const callers = ancestry(tree, zoom).reverse();
  const rows: Box[][] = [];
  for (let level = 0; level < callers.length; ) {
    const node = callers[level] ?? 0;
    const last = endOf(node);
    rows.push([{ node, last, row: rows.length, caller: rows.at(-1)?.[0], x: 0, width: widthPx }]);
    level = (tree.nodes[last]?.level ?? level) + 1;
  }
  const scale = widthPx / (tree.nodes[zoom]?.width || 1);
  for (let row = rows.at(-1) ?? []; row.length > 0; ) {
    const next: Box[] = [];
    for (const caller of row) {
      let x = caller.x;
      for (const node of tree.children[caller.last] ?? []) {
        const width = (tree.nodes[node]?.width ?? 0) * scale;
        if (width >= NARROWEST_PX) next.push({ node, last: endOf(node), row: caller.row + 1, caller, x, width });
        x += width;
      }
    }
    if (next.length > 0) rows.push(next);
    row = next;
  }
  return rows;
}

export function boxAt(rows: Box[][], row: number, x: number): Box | undefined {
  return rows[row]?.find((box) => box.x <= x && x < box.x + Math.max(box.width, 1));
}

/** The widest box that passes the test. */
export function widestBox(rows: Box[][], test: (box: Box) => boolean): Box | undefined {
  let widest: Box | undefined;
  for (const row of rows) {
    for (const box of row) if (box.width > (widest?.width ?? 0) && test(box)) widest = box;
  }
  return widest;
}

/** Where an arrow key leads from a box. Sideways it passes on to cousins. */
export function neighbour(rows: Box[][], box: Box, key: string): Box | undefined {
  if (key === "ArrowUp") return box.caller;
  if (key === "ArrowDown") return rows[box.row + 1]?.find((one) => one.caller === box);
  const row = rows[box.row] ?? [];
  return row[row.indexOf(box) + (key === "ArrowLeft" ? -1 : 1)];
}

/** Per node: 2 if it matches, 1 if something below it does, else 0. */
export function findMatches(tree: Tree, pattern: RegExp): Uint8Array {
  const known = new Map<string, boolean>();
  const marks = new Uint8Array(tree.nodes.length);
  for (let at = tree.nodes.length - 1; at > 0; at--) {
    const { name, other } = tree.nodes[at] as FlameNode;
    if (!known.has(name)) known.set(name, pattern.test(name));
    if (known.get(name) && !other) marks[at] = 2;
    const parent = tree.parents[at] ?? 0;
    if (marks[at] && !marks[parent]) marks[parent] = 1;
  }
  return marks;
}
