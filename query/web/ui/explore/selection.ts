// What Explore and Compare are looking at, read from the URL.

import { useEffect, useMemo, useState } from "react";
import { type Reply, serverNow, useApi } from "../api/client";
import type { ServiceStatus, Status } from "../api/types";
import { selector } from "../lib/selector";
import { iso, openingRange, parseTime, type Span } from "../lib/time";
import { type Params, update, useSearch } from "../lib/url";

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
  now: number;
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

export function extent(services: ServiceStatus[]): Span {
  const times = services.flatMap(({ oldest, newest }) => [Date.parse(oldest), Date.parse(newest)]);
  return times.length > 0
    ? { from: Math.min(...times), to: Math.max(...times) }
    : { from: serverNow(), to: serverNow() };
}

/** For what a URL leaves open: the service with CPU that was heard from last, and its last hour. */
function defaults(search: URLSearchParams, all: ServiceStatus[]): Params {
  // To the hour, or each visit would open on another of a live cluster's services.
  const rank = ({ types, newest }: ServiceStatus): number =>
    (types.includes("cpu") ? 1e9 : 0) - Math.max(0, Math.floor((serverNow() - Date.parse(newest)) / 3_600_000));
  const best = all.toSorted((a, b) => rank(b) - rank(a) || b.stored_bytes - a.stored_bytes)[0];
  const service = search.get("service") ?? best?.service ?? ALL_SERVICES;
  const own = servicesOf(all, service);
  const types = own.flatMap((one) => one.types);
  const type =
    search.get("type") ??
    ["cpu", "cycles", "wall", "inuse_space", ...types].find((one) => types.includes(one)) ??
    "cpu";
  const hasRange = parseTime(search.get("from"), 0) !== null;
  return { service, type, ...(hasRange ? {} : openingRange(extent(own), serverNow())) };
}

/** No selection until the store has a profile, and the URL names what is shown. */
export function useSelection(): { status: Reply<Status>; selection: Selection | null } {
  const search = useSearch();
  const status = useApi<Status>("status", {}, { every: (data) => (data?.profiles ? 30_000 : 1000) });
  const [refreshes, setRefreshes] = useState(0);
  const [service, type, from, to] = ["service", "type", "from", "to"].map((name) => search.get(name));
  // biome-ignore lint/correctness/useExhaustiveDependencies: "now" holds still until one of these changes.
  const now = useMemo(serverNow, [service, type, from, to, refreshes, !status.data?.profiles]);
  const start = parseTime(from ?? null, now);
  const services = status.data?.profiles ? status.data.services : null;
  const isComplete = service && type && start !== null;
  // What an earlier page fetched may lack what was just imported.
  const fillsIn = !isComplete && !status.isFetching && services;
  useEffect(() => {
    if (fillsIn) update(defaults(search, fillsIn), true);
  }, [fillsIn, search]);
  if (!isComplete || !services) return { status, selection: null };

  const selection: Selection = {
    service: service === ALL_SERVICES ? "" : service,
    type,
    range: { from: start, to: Math.max(start + 1, parseTime(to ?? null, now) ?? now) },
    now,
    services,
    stacks: { focus: search.getAll("focus"), ignore: search.getAll("ignore"), hide: search.getAll("hide") },
    refresh: () => {
      setRefreshes(refreshes + 1);
      status.refetch();
    },
  };
  return { status, selection };
}

/** `prefix` is `base_` for a baseline. `otherwise` is its span when no window is chosen. */
export function sideOf(search: URLSearchParams, selection: Selection, prefix = "", otherwise = selection.range): Side {
  const filters = search.getAll(`${prefix}filter`);
  const [from, to] = ["start", "end"].map((name) => parseTime(search.get(prefix + name), selection.now));
  const window = typeof from === "number" && typeof to === "number" && from < to ? { from, to } : null;
  return { filters, select: selector(selection.service, filters), window, span: window ?? otherwise };
}

export function windowParams(window: Span | null, prefix = ""): Params {
  return { [`${prefix}start`]: window?.from, [`${prefix}end`]: window?.to };
}

/** For the routes that merge call trees. */
export function treeParams({ type, stacks }: Selection, { select, span }: Side): Params {
  return { type, select, from: iso(span.from), to: iso(span.to), ...stacks };
}

/** Hiding frames changes no total. */
export function seriesParams({ type, stacks }: Selection, { select }: Side): Params {
  return { type, select, focus: stacks.focus, ignore: stacks.ignore };
}

/** Sides that are otherwise the same take half each of the time that has data. */
export function sides(search: URLSearchParams, selection: Selection): [Side, Side] {
  const { range, services, service } = selection;
  const data = extent(servicesOf(services, service));
  const from = data.from < range.to ? Math.max(range.from, data.from) : range.from;
  // Data that is still coming would move the middle with every look at the status.
  const to = data.to > from && selection.now - data.to > 600_000 ? Math.min(range.to, data.to + 1) : range.to;
  const middle = Math.round((from + to) / 2);
  const isSame = sideOf(search, selection).select === sideOf(search, selection, "base_").select;
  const half = (span: Span): Span => (isSame && from < middle && middle < to ? span : range);
  return [
    sideOf(search, selection, "base_", half({ from: range.from, to: middle })),
    sideOf(search, selection, "", half({ from: middle, to: range.to })),
  ];
}

/** For the routes that compare two sides. */
export function baseParams({ select, span }: Side): Params {
  return { base_select: select, base_from: iso(span.from), base_to: iso(span.to) };
}
