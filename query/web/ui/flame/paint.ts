// Draws the rows of a flame graph that are in view.

import { shortName } from "../lib/names";
import type { Colorer } from "./colors";
import type { Box, Tree } from "./layout";

export const ROW_PX = 20;
const FONT = "12px ui-monospace, SFMono-Regular, Menlo, Consolas, 'DejaVu Sans Mono', monospace";
const PADDING_PX = 4;

export interface Scene {
  tree: Tree;
  rows: Box[][];
  zoomLevel: number;
  color: Colorer;
  matches: Uint8Array | null;
  dark: boolean;
  /** Roots at the bottom. */
  upward: boolean;
}

const shortNames = new Map<string, string>();

/** The whole name if it fits, then the short one, then its end, which tells most. */
function fit(name: string, letters: number): string {
  if (shortNames.size > 100_000) shortNames.clear();
  const short = shortNames.get(name) ?? shortName(name);
  shortNames.set(name, short);
  if (short.length <= letters) return short;
  const last = /[^.:]*$/.exec(short)?.[0] ?? short;
  return last.length >= letters ? `${last.slice(0, letters - 1)}…` : `…${short.slice(1 - letters)}`;
}

export function rowTop(scene: Scene, level: number): number {
  return (scene.upward ? scene.rows.length - 1 - level : level) * ROW_PX;
}

export function paint(canvas: HTMLCanvasElement, scene: Scene, scrollPx: number): void {
  const context = canvas.getContext("2d");
  if (!context) return;
  const { tree, rows, zoomLevel, color, matches, dark } = scene;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const size = [width, height].map((px) => Math.round(px * devicePixelRatio)) as [number, number];
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.font = FONT;
  context.textBaseline = "middle";
  const letterPx = context.measureText("0").width;

  rows.forEach((row, level) => {
    const y = rowTop(scene, level) - scrollPx;
    if (y <= -ROW_PX || y >= height) return;
    for (const box of row) {
      const node = tree.nodes[box.node];
      if (!node) continue;
      const faded = matches ? ([0.2, 0.45, 1][matches[box.node] ?? 0] ?? 1) : 1;
      context.globalAlpha = Math.min(faded, level < zoomLevel ? 0.5 : 1);
      context.fillStyle = color(node);
      context.fillRect(box.x, y, box.width > 2 ? box.width - 1 : box.width, ROW_PX - 1);
      const letters = Math.floor((box.width - 2 * PADDING_PX) / letterPx);
      if (letters < 3) continue;
      context.globalAlpha = Math.min(1, context.globalAlpha + 0.3);
      context.fillStyle = dark ? "#f1f3f5" : "#16181b";
      context.fillText(fit(node.name, letters), box.x + PADDING_PX, y + ROW_PX / 2, box.width - PADDING_PX);
    }
  });
}
