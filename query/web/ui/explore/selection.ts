// What Explore, Compare and Findings are looking at, read from the URL. No IO.

import type { ServiceStatus } from "../api/types";
import { selector } from "../lib/selector";
import { iso, parseTime, type Span } from "../lib/time";
import type { Params } from "../lib/url";

export const ALL_SERVICES = "*";
export const STACK_FILTERS = ["focus", "ignore", "hide"] as const;
/** A zoom belongs to one tree's shape. */
export const NO_ZOOM = { zoom: null, callers: null, callees: null };

export interface Selection {
  /** Empty for all. */
  service: string;
  type: string;
  /** What the timeline shows. */
  range: Span;
  /** The store as it was when the view was resolved, and the time then. Every request carries it. */
  asOf: string;
  now: number;
  zone: string;
  /** The times that the service had data for then. */
  data: Span;
  /** Profiles have been stored since, which may fall within the range. */
  hasNewer: boolean;
  services: ServiceStatus[];
  /** Focus, ignore and hide. */
  stacks: Record<(typeof STACK_FILTERS)[number], string[]>;
  refresh: () => void;
}

/** One side of a comparison, or all there is in Explore. */
export interface Side {
  filters: string[];
  select: string;
  /** What was dragged out on its timeline. */
  window: Span | null;
  /** The window, or else the range. */
  span: Span;
}

export function servicesOf(all: ServiceStatus[], service: string): ServiceStatus[] {
  return all.filter((one) => service === "" || service === ALL_SERVICES || one.service === service);
}

/** History included. With a `type`, it ends where that type does. */
export function extent(services: ServiceStatus[], type = ""): Span | null {
  const own = services.filter((one) => !type || one.types.includes(type));
  if (own.length === 0) return null;
  return {
    from: Math.min(...own.map((one) => Math.min(Date.parse(one.oldest), Date.parse(one.history_from ?? one.oldest)))),
    to: Math.max(...own.map((one) => Date.parse((type && one.newest_of_types[type]) || one.newest))),
  };
}

/** `prefix` is `base_` for a baseline. `otherwise` is its span when no window is chosen. */
export function sideOf(search: URLSearchParams, selection: Selection, prefix = "", otherwise = selection.range): Side {
  const filters = search.getAll(`${prefix}filter`);
  const [from, to] = ["start", "end"].map((name) =>
    parseTime(search.get(prefix + name), selection.now, selection.zone),
  );
  const window = typeof from === "number" && typeof to === "number" && from < to ? { from, to } : null;
  return { filters, select: selector(selection.service, filters), window, span: window ?? otherwise };
}

export function windowParams(window: Span | null, prefix = ""): Params {
  return { [`${prefix}start`]: window?.from, [`${prefix}end`]: window?.to };
}

/** For the routes that merge call trees. */
export function treeParams({ type, stacks, asOf }: Selection, { select, span }: Side): Params {
  return { type, select, from: iso(span.from), to: iso(span.to), as_of: asOf, ...stacks };
}

/** Hiding frames changes no total. */
export function seriesParams({ type, stacks, asOf }: Selection, { select }: Side): Params {
  return { type, select, as_of: asOf, focus: stacks.focus, ignore: stacks.ignore };
}

/** Whether the URL leaves it open where the baseline ends and the comparison begins. */
export function isUnsplit(search: URLSearchParams, selection: Selection): boolean {
  const [base, side] = [sideOf(search, selection, "base_"), sideOf(search, selection)];
  return base.select === side.select && !base.window && !side.window;
}

/** Sides that are otherwise the same meet at `split`, or else half-way through the time that has data. */
export function sides(search: URLSearchParams, selection: Selection, split?: number): [Side, Side] {
  const { range, data } = selection;
  const from = data.from < range.to ? Math.max(range.from, data.from) : range.from;
  const to = data.to > from ? Math.min(range.to, data.to + 1) : range.to;
  const middle = split ?? Math.round((from + to) / 2);
  const isSame = sideOf(search, selection).select === sideOf(search, selection, "base_").select;
  const half = (span: Span): Span => (isSame && range.from < middle && middle < range.to ? span : range);
  return [
    sideOf(search, selection, "base_", half({ from: range.from, to: middle })),
    sideOf(search, selection, "", half({ from: middle, to: range.to })),
  ];
}

/** The URL's parameters that pin a view down, whenever it is opened. */
export function pinnedParams({ range, asOf }: Selection, window: Span | null, baseWindow: Span | null = null): Params {
  return { ...range, as_of: asOf, ...windowParams(window), ...windowParams(baseWindow, "base_") };
}

/** For the routes that compare two sides. */
export function baseParams({ select, span }: Side): Params {
  return { base_select: select, base_from: iso(span.from), base_to: iso(span.to) };
}
