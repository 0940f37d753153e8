import type { Basis, FlameNode } from "../api/types";
import { hash, packageOf } from "../lib/names";

export type Colorer = (node: FlameNode) => string;

export function neutral(dark: boolean): string {
  return dark ? "#45484e" : "#dfe2e6";
}

export function byPackage(dark: boolean): Colorer {
  const known = new Map<string, string>();
  return ({ name, other, level }) => {
    if (other || level === 0) return neutral(dark);
    // One lightness for all, so that no package looks more urgent than another.
    const color =
      known.get(name) ?? `oklch(${dark ? "0.46 0.085" : "0.85 0.085"} ${Math.round(hash(packageOf(name)) * 360)})`;
    known.set(name, color);
    return color;
  };
}

/** From -1 (gone) to 1 (new). Orange and blue stay apart in every common kind of colour blindness. */
export function changeColor(strength: number, dark: boolean): string {
  const size = Math.min(1, Math.abs(strength)) ** 0.6;
  const lightness = dark ? 0.39 + 0.15 * size : 0.92 - 0.19 * size;
  return `oklch(${lightness.toFixed(3)} ${(0.15 * size).toFixed(3)} ${strength > 0 ? 55 : 250})`;
}

/** Both sides in the basis's unit. Two that differ by no more than floating point does are made equal. */
export function scaled(base: number, current: number, basis: Basis): [number, number] {
  const [before, now] = [base * basis.base_factor, current * basis.factor];
  return [before, Math.abs(now - before) <= Math.abs(before) * 1e-14 ? before : now];
}

export function sides(node: FlameNode, basis: Basis, part: "total" | "self"): [number, number] {
  return scaled(node[`base_${part}`] ?? 0, node[part], basis);
}

export function byChange(basis: Basis, dark: boolean): Colorer {
  return (node) => {
    const [before, now] = sides(node, basis, "total");
    return changeColor((now - before) / (Math.max(Math.abs(before), Math.abs(now)) || 1), dark);
  };
}
