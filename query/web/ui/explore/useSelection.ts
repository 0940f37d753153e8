// Resolves the URL to a view: fixed times, and the store as it was at one moment.
//
// The view is kept with the entry of the browser's history. So a zoom, a search, an export and Back
// all describe the same profiles, until the user refreshes or chooses another service or range.

import { useCallback, useEffect, useRef } from "react";
import { type Reply, useApi } from "../api/client";
import type { ServiceStatus, Status } from "../api/types";
import { useZone } from "../lib/hooks";
import { openingRange, parseTime, type Span, timeProblem } from "../lib/time";
import { type Params, remember, update, useRemembered, useSearch } from "../lib/url";
import { ALL_SERVICES, extent, type Selection, servicesOf } from "./selection";
import { traceFilter } from "./Traces";

interface View {
  /** The parameters that it was resolved from. */
  key: string;
  asOf: string;
  data: Span;
}

const STATUS_EVERY_MS = 5000;
/** Profiles are seldom stored later than this after their time. */
const LATE_MS = 600_000;
const FAVOURITE_TYPES = ["cpu", "cycles", "wall", "inuse_space"];

function hasData(status: Status | undefined): boolean {
  return !!(status?.profiles || status?.history_to);
}

function keyOf(search: URLSearchParams): string {
  return JSON.stringify(["service", "from", "to", "as_of"].map((name) => search.get(name)));
}

function moment(asOf: string): { commit: number; now: number } {
  const [commit = 0, now = 0] = asOf.split("-").map(Number);
  return { commit, now };
}

/** For what a URL leaves open: the service with CPU that was heard from last, and its last hour. */
function defaults(search: URLSearchParams, { services: all, as_of }: Status): Params {
  const { now } = moment(as_of);
  // To the hour, or each visit would open on another of a live cluster's services.
  const rank = ({ types, newest }: ServiceStatus): number =>
    (types.includes("cpu") ? 1e9 : 0) - Math.max(0, Math.floor((now - Date.parse(newest)) / 3_600_000));
  const best = all.toSorted((a, b) => rank(b) - rank(a) || b.stored_bytes - a.stored_bytes)[0];
  // A trace may have run in any service, at any time.
  const traced = ["trace", "span"].flatMap((name) => traceFilter({ name, value: search.get(name) ?? "" }) ?? []);
  const service = search.get("service") || (traced.length > 0 ? ALL_SERVICES : (best?.service ?? ALL_SERVICES));
  const own = servicesOf(all, service);
  const types = own.flatMap((one) => one.types);
  const type = search.get("type") || ([...FAVOURITE_TYPES, ...types].find((one) => types.includes(one)) ?? "cpu");
  const data = extent(own, type) ?? { from: now, to: now };
  const range = traced.length > 0 ? { from: data.from - 60_000, to: data.to + 60_000 } : openingRange(data, now);
  const filter = [...search.getAll("filter"), ...traced];
  return { service, type, filter, trace: null, span: null, ...(search.get("from") ? {} : range) };
}

function resolve(status: Status): void {
  const search = new URLSearchParams(location.search);
  const asOf = search.get("as_of") || status.as_of;
  const { now } = moment(asOf);
  const data = extent(servicesOf(status.services, search.get("service") ?? "")) ?? { from: now, to: now };
  const view: View = { key: keyOf(search), asOf, data: { from: data.from, to: Math.min(data.to, now) } };
  remember(JSON.stringify(view));
}

interface Resolution {
  status: Reply<Status>;
  /** None until the store has a profile. */
  selection: Selection | null;
  /** What is wrong with the link. */
  problem: string | null;
}

export function useSelection(): Resolution {
  const [search, zone, remembered] = [useSearch(), useZone(), useRemembered()];
  const status = useApi<Status>("status", {}, { every: (data) => (hasData(data) ? STATUS_EVERY_MS : 1000) });
  const { refetch } = status;
  const [service, type, from, to] = ["service", "type", "from", "to"].map((name) => search.get(name));
  const known: View | null = JSON.parse(remembered ?? "null");
  const view = known?.key === keyOf(search) ? known : null;
  const { commit, now } = moment(view?.asOf ?? status.data?.as_of ?? "");
  const problem = /^(\d+-\d+)?$/.test(search.get("as_of") ?? "")
    ? timeProblem(search, now || Date.now(), zone)
    : "The link's as_of is damaged. Was the link cut short?";
  const isComplete = !!(service && type && from) && !search.has("trace") && !search.has("span");

  // What an earlier page fetched may lack what was just imported, so the store is asked anew.
  const needsStatus = !problem && !(isComplete && view) && hasData(status.data) && !status.isError;
  useEffect(() => {
    let isWanted = needsStatus;
    if (!isWanted) return;
    void refetch().then(({ data, isError }) => {
      if (!isWanted || !data || isError) return;
      update(defaults(new URLSearchParams(location.search), data), true);
      resolve(data);
    });
    return () => {
      isWanted = false;
    };
  }, [needsStatus, refetch]);
  const refresh = useCallback((): void => {
    remember(null);
    update({ as_of: null }, true);
  }, []);

  // The last selection stays on screen while the next is resolved.
  const last = useRef<Selection | null>(null);
  const services = status.data && hasData(status.data) ? status.data.services : null;
  if (!services || problem) last.current = null;
  else if (isComplete && view) {
    const range = { from: parseTime(from, now, zone) ?? now, to: parseTime(to ?? null, now, zone) ?? now };
    last.current = {
      service: service === ALL_SERVICES ? "" : service,
      type,
      range,
      asOf: view.asOf,
      now,
      zone,
      data: view.data,
      hasNewer: range.to > now - LATE_MS && servicesOf(services, service).some((one) => one.last_commit > commit),
      services,
      stacks: { focus: search.getAll("focus"), ignore: search.getAll("ignore"), hide: search.getAll("hide") },
      refresh,
    };
  } else if (status.isError) last.current = null;
  return { status, selection: last.current, problem };
}
