// Where each node of a flame graph goes. No canvas, no DOM.

import type { FlameNode } from "../api/types";

export interface Tree {
  nodes: FlameNode[];
  /** -1 for the root. */
  parents: Int32Array;
  /** Widest first, and what was cut last. */
  children: number[][];
  /** The sum of all widths without their signs, which shares are of. */
  size: number;
}

export interface Box {
  node: number;
  level: number;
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
  return { nodes, parents, children, size: nodes[0]?.width ?? 0 };
}

/** The node, then its callers. */
export function ancestry(tree: Tree, node: number): number[] {
  const path: number[] = [];
  for (let at = node; at >= 0; at = tree.parents[at] ?? -1) path.push(at);
  return path;
}

/** A row of boxes per level, each from left to right. `zoom` and its callers take the whole width. */
export function layOut(tree: Tree, zoom: number, widthPx: number): Box[][] {
  const callers = ancestry(tree, zoom).reverse();
  const rows: Box[][] = callers.map((node, level) => [{ node, level, x: 0, width: widthPx }]);
  const scale = widthPx / (tree.nodes[zoom]?.width || 1);
  for (let row = rows.at(-1) ?? []; row.length > 0; ) {
    const next: Box[] = [];
    for (const parent of row) {
      let x = parent.x;
      for (const node of tree.children[parent.node] ?? []) {
        const width = (tree.nodes[node]?.width ?? 0) * scale;
        if (width >= NARROWEST_PX) next.push({ node, level: parent.level + 1, x, width });
        x += width;
      }
    }
    if (next.length > 0) rows.push(next);
    row = next;
  }
  return rows;
}

export function boxAt(rows: Box[][], level: number, x: number): Box | undefined {
  return rows[level]?.find((box) => box.x <= x && x < box.x + Math.max(box.width, 1));
}

/** Where an arrow key leads from a node. Sideways it passes on to cousins. */
export function neighbour(tree: Tree, rows: Box[][], node: number, key: string): number | undefined {
  const row = rows[tree.nodes[node]?.level ?? 0] ?? [];
  const at = row.findIndex((box) => box.node === node);
  if (key === "ArrowUp") return ancestry(tree, node)[1];
  if (key === "ArrowDown")
    return rows[(row[at]?.level ?? -2) + 1]?.find((box) => tree.parents[box.node] === node)?.node;
  return row[at + (key === "ArrowLeft" ? -1 : 1)]?.node;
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
