// Times in milliseconds, and how they read in a time zone. No clock.

export interface Span {
  from: number;
  to: number;
}

const UNIT_MS: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
export const PRESETS = ["5m", "15m", "1h", "6h", "24h", "3d", "7d"] as const;

export function lengthOf(text: string): number | null {
  const [, count, unit] = /^(\d+)([smhd])$/.exec(text) ?? [];
  return unit ? Number(count) * (UNIT_MS[unit] ?? 0) : null;
}

/** Reads `1h` (that long ago), Unix milliseconds, or RFC 3339. */
export function parseTime(text: string | null, now: number): number | null {
  if (!text) return null;
  const ago = lengthOf(text);
  const time = ago !== null ? now - ago : /^\d+$/.test(text) ? Number(text) : Date.parse(text);
  // The server's own range, which is nanoseconds in 64 bits.
  return Math.abs(time) < 9e12 ? time : null;
}

export function iso(time: number): string {
  return new Date(time).toISOString();
}

/** Where to open on this data: the shortest preset that holds its last hour, or else that hour itself. */
export function openingRange(data: Span, now: number): { from: string; to: string } {
  const start = Math.max(data.from, data.to - 3_600_000);
  if (now - data.to < 600_000 && data.to < now + 1000) {
    return { from: PRESETS.slice(0, 2).find((preset) => now - (lengthOf(preset) ?? 0) <= start) ?? "1h", to: "" };
  }
  return { from: String(start - 60_000), to: String(data.to + 60_000) };
}

export function isZone(zone: string): boolean {
  try {
    wallClock(0, zone);
    return true;
  } catch {
    return false;
  }
}

const formats = new Map<string, Intl.DateTimeFormat>();

/** `2026-12-25 09:30:00`. */
export function wallClock(time: number, zone: string): string {
  const format =
    formats.get(zone) ?? new Intl.DateTimeFormat("sv-SE", { timeZone: zone, dateStyle: "short", timeStyle: "medium" });
  formats.set(zone, format);
  return format.format(time);
}

/** The inverse of `wallClock`. Seconds, or the whole time of day, may be left out. */
export function fromWallClock(text: string, zone: string): number | null {
  const asUtc = (wall: string): number => Date.parse(`${wall.replace(" ", "T")}Z`);
  const [, day, clock] = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d?:\d\d(?::\d\d)?))?$/.exec(text.trim()) ?? [];
  const wanted = asUtc(`${day} ${(clock ?? "00:00").replace(/^\d:/, "0$&")}`);
  if (Number.isNaN(wanted)) return null;
  // Twice, since the zone's offset may change between the guess and the answer.
  const closer = (guess: number): number => guess + wanted - asUtc(wallClock(guess, zone));
  return closer(closer(wanted));
}

export function spanText({ from, to }: Span, zone: string): string {
  const [start, end] = [wallClock(from, zone), wallClock(to, zone)];
  return `${start} to ${start.slice(0, 10) === end.slice(0, 10) ? end.slice(11) : end}`;
}

export function lengthText(ms: number): string {
  const [unit, size] = Object.entries(UNIT_MS).findLast(([, size]) => ms >= 2 * size) ?? ["s", 1000];
  return `${Math.max(0, Math.round(ms / size))} ${unit === "m" ? "min" : unit}`;
}
