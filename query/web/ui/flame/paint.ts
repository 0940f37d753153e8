// Draws the rows of a flame graph that are in view.

import { shorterNames } from "../lib/names";
import type { Colorer } from "./colors";
import type { Box, Tree } from "./layout";

export const ROW_PX = 20;
const FONT = "12px ui-monospace, SFMono-Regular, Menlo, Consolas, 'DejaVu Sans Mono', monospace";
const PADDING_PX = 4;

export interface Scene {
  tree: Tree;
  rows: Box[][];
  zoomRow: number;
  color: Colorer;
  matches: Uint8Array | null;
  dark: boolean;
  /** Roots at the bottom. */
  upward: boolean;
}

const knownForms = new Map<string, string[]>();

/** The longest form of a name that fits. Letters are dropped only from the shortest. */
function fit(name: string, letters: number): string {
  if (knownForms.size > 100_000) knownForms.clear();
  const forms = knownForms.get(name) ?? shorterNames(name);
  knownForms.set(name, forms);
  return forms.find((form) => form.length <= letters) ?? `${forms.at(-1)?.slice(0, Math.max(0, letters - 1))}…`;
}

/** A run of frames is named by its ends. */
function labelOf({ nodes }: Tree, box: Box, letters: number): string {
  const [first, last] = [nodes[box.node], nodes[box.last]];
  if (!first || !last || first === last) return fit(first?.name ?? "", letters);
  const count = `+${last.level - first.level} `;
  const start = fit(first.name, letters - count.length);
  const both = `${count}${start} … ${fit(last.name, letters)}`;
  return both.length <= letters ? both : count + start;
}

export function rowTop(scene: Scene, row: number): number {
  return (scene.upward ? scene.rows.length - 1 - row : row) * ROW_PX;
}

export function paint(canvas: HTMLCanvasElement, scene: Scene, scrollPx: number): void {
  const context = canvas.getContext("2d");
  if (!context) return;
  const { tree, rows, zoomRow, color, matches, dark } = scene;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const size = [width, height].map((px) => Math.round(px * devicePixelRatio)) as [number, number];
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.font = FONT;
  context.textBaseline = "middle";
  const letterPx = context.measureText("0").width;

  rows.forEach((boxes, row) => {
    const y = rowTop(scene, row) - scrollPx;
    if (y <= -ROW_PX || y >= height) return;
    let paintedUntil = 0;
    for (const box of boxes) {
      const [node, match] = [tree.nodes[box.node], matches?.[box.node] ?? 2];
      // Whole pixels are quicker to fill, and one pixel needs only one of its boxes.
      const left = Math.round(box.x);
      const right = Math.max(left + 1, Math.round(box.x + box.width) - (box.width > 3 ? 1 : 0));
      if (!node || (right <= paintedUntil && !(matches && match === 2))) continue;
      paintedUntil = right;
      const alpha = Math.min([0.2, 0.45, 1][match] ?? 1, row < zoomRow ? 0.5 : 1);
      context.globalAlpha = alpha;
      context.fillStyle = color(node);
      context.fillRect(left, y, right - left, ROW_PX - 1);
      const letters = Math.floor((box.width - 2 * PADDING_PX) / letterPx);
      if (letters < 3) continue;
      context.globalAlpha = Math.min(1, alpha + 0.3);
      context.fillStyle = dark ? "#f1f3f5" : "#16181b";
      if (box.last !== box.node) context.fillRect(left, y, 2, ROW_PX - 1);
      context.fillText(labelOf(tree, box, letters), left + PADDING_PX, y + ROW_PX / 2, box.width - PADDING_PX);
    }
  });
}
