// Draws the rows of a flame graph that are in view.

import type { FlameNode } from "../api/types";
import { shorterNames } from "../lib/names";
import type { Colorer } from "./colors";
import type { Box, Tree } from "./layout";

export const ROW_PX = 20;
const FONT = "12px ui-monospace, SFMono-Regular, Menlo, Consolas, 'DejaVu Sans Mono', monospace";
const PADDING_PX = 4;
/** For each of the marks that `findMatches` gives. */
const OPACITY_BY_MATCH = [0.2, 0.45, 1];
const CALLER_OPACITY = 0.5;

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

/** A box in whole pixels, which are quicker to fill. */
interface Patch {
  box: Box;
  left: number;
  right: number;
  top: number;
}

/** The boxes in view, by opacity and then by colour. Changing either costs more than filling a box. */
function patchesInView(scene: Scene, scrollPx: number, heightPx: number): Map<number, Map<string, Patch[]>> {
  const { tree, rows, zoomRow, color, matches } = scene;
  // The faintest first, so that a match is drawn over its neighbours.
  const layers = new Map([...OPACITY_BY_MATCH, CALLER_OPACITY].sort().map((one) => [one, new Map<string, Patch[]>()]));
  for (const [row, boxes] of rows.entries()) {
    const top = rowTop(scene, row) - scrollPx;
    if (top <= -ROW_PX || top >= heightPx) continue;
    let paintedUntil = 0;
    for (const box of boxes) {
      const match = matches?.[box.node] ?? 2;
      const left = Math.round(box.x);
      const right = Math.max(left + 1, Math.round(box.x + box.width) - (box.width > 3 ? 1 : 0));
      // One pixel needs only one of its boxes.
      if (right <= paintedUntil && !(matches && match === 2)) continue;
      paintedUntil = right;
      const layer = layers.get(Math.min(OPACITY_BY_MATCH[match] ?? 1, row < zoomRow ? CALLER_OPACITY : 1));
      const fill = color(tree.nodes[box.node] as FlameNode);
      if (!layer?.has(fill)) layer?.set(fill, []);
      layer?.get(fill)?.push({ box, left, right, top });
    }
  }
  return layers;
}

export function paint(canvas: HTMLCanvasElement, scene: Scene, scrollPx: number): void {
  const context = canvas.getContext("2d");
  if (!context) return;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const size = [width, height].map((px) => Math.round(px * devicePixelRatio)) as [number, number];
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.font = FONT;
  context.textBaseline = "middle";
  const letterPx = context.measureText("0").width;

  for (const [opacity, layer] of patchesInView(scene, scrollPx, height)) {
    context.globalAlpha = opacity;
    for (const [fill, patches] of layer) {
      context.fillStyle = fill;
      for (const { left, right, top } of patches) context.fillRect(left, top, right - left, ROW_PX - 1);
    }
    context.globalAlpha = Math.min(1, opacity + 0.3);
    context.fillStyle = scene.dark ? "#f1f3f5" : "#16181b";
    for (const patches of layer.values()) {
      for (const { box, left, top } of patches) {
        const letters = Math.floor((box.width - 2 * PADDING_PX) / letterPx);
        if (letters < 3) continue;
        if (box.last !== box.node) context.fillRect(left, top, 2, ROW_PX - 1);
        const label = labelOf(scene.tree, box, letters);
        context.fillText(label, left + PADDING_PX, top + ROW_PX / 2, box.width - PADDING_PX);
      }
    }
  }
}
