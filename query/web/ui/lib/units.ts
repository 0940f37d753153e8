// Numbers as people read them, in the same forms as on the command line.

const TIME_STEPS: [number, string][] = [
  [1, "ns"],
  [1e3, "µs"],
  [1e6, "ms"],
  [1e9, "s"],
  [60e9, "min"],
  [3600e9, "h"],
];
const BYTE_STEPS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

function step(size: number, unit: string): [number, string] {
  if (unit === "nanoseconds") return TIME_STEPS.findLast(([at]) => size >= (at > 1e9 ? 2 * at : at)) ?? [1, "ns"];
  if (unit !== "bytes") return [1, unit === "count" ? "" : unit];
  const power = Math.max(0, Math.min(Math.floor(Math.log2(size) / 10), BYTE_STEPS.length - 1));
  return [1024 ** power, BYTE_STEPS[power] ?? ""];
}

export function grouped(count: number): string {
  return Math.round(count).toLocaleString("en-US");
}

/** Takes a rate's unit too: `cores`, `s/s`, `bytes/s`. */
export function amount(value: number, unit: string): string {
  const size = Math.abs(value);
  if (value === 0) return "0";
  if (unit === "cores") return `${value.toFixed(size < 0.001 ? 5 : 3)} cores`;
  if (unit === "s/s") return `${amount(value * 1e9, "nanoseconds")}/s`;
  if (unit.endsWith("/h")) return `${amount(value, unit.slice(0, -2))}/h`;
  if (unit.endsWith("/s")) return `${amount(value, unit.slice(0, -2))}/s`;
  const [divisor, name] = step(size, unit);
  const isWhole = divisor === 1 && (Number.isInteger(value) || size >= 100);
  return `${isWhole ? grouped(value) : (value / divisor).toFixed(2)} ${name}`.trim();
}

export function change(value: number, unit: string): string {
  return (value > 0 ? "+" : "") + amount(value, unit);
}

export function percent(share: number): string {
  const size = Math.abs(share);
  return Number.isFinite(share) ? `${(share * 100).toFixed(size >= 1 ? 0 : size > 0 && size < 0.001 ? 3 : 1)}%` : "–";
}

/** Relative to the baseline. */
export function growth(base: number, now: number): string {
  if (base === 0) return now === 0 ? "" : "new";
  return now === 0 ? "gone" : (now > base ? "+" : "") + percent((now - base) / Math.abs(base));
}

export function counted(count: number, noun: string): string {
  return `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** With cents only where they matter. */
export function money(value: number | null | undefined, currency: string): string {
  if (value === null || value === undefined) return "–";
  const digits = Math.abs(value) >= 100 ? 0 : 2;
  return value.toLocaleString("en-US", {
    style: "currency",
    currency,
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
  });
}
