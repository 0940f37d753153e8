// Reads the settings form, in the form's own units. No DOM.

import type { Settings } from "../api/types";

export interface Field {
  name: "interval_seconds" | "duration_seconds" | "retention_seconds" | "history_seconds" | "budget_bytes";
  label: string;
  /** What one of the label's unit is in the setting's. */
  unit: number;
  allows: (typed: number) => boolean;
  hint: string;
}

export type Draft = Partial<Record<Field["name"], string>> & { tiflash?: boolean };

const SECONDS = {
  unit: 1,
  allows: (typed: number) => Number.isInteger(typed) && typed >= 1 && typed <= 86_400,
  hint: "Give whole seconds, from 1 to 86400",
};

export const FIELDS: Field[] = [
  { name: "interval_seconds", label: "Interval (s)", ...SECONDS },
  { name: "duration_seconds", label: "CPU duration (s)", ...SECONDS },
  {
    name: "retention_seconds",
    label: "Retention (days)",
    unit: 86_400,
    allows: (days) => days >= 0.001 && days <= 36_500,
    hint: "Give days, from 0.001 to 36500",
  },
  {
    name: "history_seconds",
    label: "History (days)",
    unit: 86_400,
    allows: (days) => days <= 36_500,
    hint: "Give days, from 0 to 36500",
  },
  {
    name: "budget_bytes",
    label: "Budget (GiB)",
    unit: 2 ** 30,
    allows: (gibibytes) => gibibytes === 0 || (gibibytes >= 0.001 && gibibytes <= 1e6),
    hint: "Give GiB, from 0.001 to 1000000, or 0",
  },
];

export function problemOf({ allows, hint }: Field, typed: string | undefined): string | null {
  return typed === undefined || (/^\s*(\d+\.?\d*|\.\d+)\s*$/.test(typed) && allows(Number(typed))) ? null : hint;
}

/** Only what was edited, so that a rounded figure or a colleague's change is not written back. */
export function changeOf(draft: Draft): Partial<Settings> {
  const edited = FIELDS.filter(({ name }) => name in draft);
  const numbers = edited.map(({ name, unit }) => [name, Math.round(Number(draft[name]) * unit)]);
  return { ...Object.fromEntries(numbers), tiflash: draft.tiflash };
}
