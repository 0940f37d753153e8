// Times in milliseconds, and how they read in a time zone. No clock.

export interface Span {
  from: number;
  to: number;
}

const UNIT_MS: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const WEEK_MS = 7 * 86_400_000;
export const TIME_PARAMS = [
  ["from", "to"],
  ["start", "end"],
  ["base_start", "base_end"],
] as const;
export const PRESETS = ["5m", "15m", "1h", "6h", "24h", "3d", "7d", "30d", "90d", "365d"] as const;

/** Of `1h`, `1h30m`, `1w`, or Grafana's `now-1h`. */
export function lengthOf(text: string): number | null {
  const parts = /^(?:now)?-?((?:\d+(?:\.\d+)?[smhdw])+)$/.exec(text.trim())?.[1]?.match(/[\d.]+./g);
  const unitOf = (part: string): number => (part.endsWith("w") ? WEEK_MS : (UNIT_MS[part.slice(-1)] ?? 0));
  return parts?.reduce((sum, part) => sum + Math.round(Number.parseFloat(part) * unitOf(part)), 0) ?? null;
}

/** Seconds, milliseconds, microseconds or nanoseconds, which differ in their number of digits. */
function fromUnix(digits: string): number | null {
  const exponent = { 9: 3, 10: 3, 12: 0, 13: 0, 15: -3, 16: -3, 18: -6, 19: -6 }[digits.length];
  return digits === "0" ? 0 : exponent === undefined ? null : Math.floor(Number(`${digits}e${exponent}`));
}

/** RFC 3339. A `+` that was not escaped has become a space by the time that it is read from a link. */
function fromOffset(text: string): number | null {
  const [, wall, fraction, offset] = /^(.+?:\d\d(?::\d\d)?)(\.\d+)?(Z|[ +-]\d\d:\d\d)$/i.exec(text) ?? [];
  const utc = fromWallClock(wall ?? "", "UTC");
  const shift = Date.parse(`1970-01-01T00:00:00${fraction ?? ""}${offset?.toUpperCase().replace(" ", "+")}`);
  return utc === null || Number.isNaN(shift) ? null : utc + shift;
}

/** Reads `now`, a length (that long ago), Unix time, RFC 3339, or a time on the zone's clocks. */
export function parseTime(given: string | null, now: number, zone: string): number | null {
  const text = given?.trim() ?? "";
  const ago = text === "now" ? 0 : lengthOf(text);
  if (ago !== null) return now - ago;
  const time = /^\d+$/.test(text) ? fromUnix(text) : (fromWallClock(text, zone) ?? fromOffset(text));
  // The server's own range, which is nanoseconds in 64 bits.
  return time !== null && Math.abs(time) < 9e12 ? time : null;
}

/** What is wrong with a link's times, for a person. */
export function timeProblem(search: URLSearchParams, now: number, zone: string): string | null {
  const tz = search.get("tz");
  if (tz && !isZone(tz)) return `The link's tz, “${tz}”, is no time zone. Write it like Asia/Shanghai.`;
  for (const names of TIME_PARAMS) {
    const [start, end] = names.map((name) => parseTime(search.get(name), now, zone));
    const unread = names.find((name, at) => search.get(name) && [start, end][at] === null);
    if (unread) {
      return `The link's ${unread}, “${search.get(unread)}”, is no time. Write it like 1h, now-1h, 2026-12-25T03:00:00Z, or in Unix time.`;
    }
    const isRange = names[0] === "from";
    if ((start === null && end !== null) || (!isRange && start !== null && end === null)) {
      return `The link needs both ${names.join(" and ")}.`;
    }
    if (typeof start === "number" && start >= (end ?? now))
      return `The link's ${names[0]} is not before its ${names[1]}.`;
  }
  return null;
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
  // The browser would take February 31 for a day in March.
  if (Number.isNaN(wanted) || !iso(wanted).startsWith(day ?? "")) return null;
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
