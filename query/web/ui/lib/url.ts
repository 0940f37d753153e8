// The URL holds all state that a colleague should see too.

import { useEffect, useMemo, useSyncExternalStore } from "react";

type Value = string | number | boolean | null | undefined;
/** What is empty, false or missing is left out. */
export type Params = Record<string, Value | readonly string[]>;

export const PAGES = [
  "fleet",
  "explore",
  "compare",
  "findings",
  "captures",
  "rounds",
  "targets",
  "sql",
  "import",
  "symbols",
] as const;
export type Page = (typeof PAGES)[number];

function apply(search: URLSearchParams, params: Params): string {
  for (const [name, value] of Object.entries(params)) {
    search.delete(name);
    for (const one of [value].flat()) {
      if (one !== null && one !== undefined && one !== false && one !== "") search.append(name, String(one));
    }
  }
  return search.size > 0 ? `?${search}` : "";
}

export function queryString(params: Params): string {
  return apply(new URLSearchParams(), params);
}

/** The root is the front page, or with a selection in its query Explore. */
function pageOf({ pathname, search }: URL | Location): Page {
  const last = pathname.split("/").at(-1);
  const hasQuery = [...new URLSearchParams(search).keys()].some((name) => name !== "tz");
  return PAGES.find((page) => page === last) ?? (hasQuery ? "explore" : "fleet");
}

export function currentPage(): Page {
  return pageOf(location);
}

function path(page: Page): string {
  return `./${page}`;
}

/** Another page's URL. The time zone goes along. */
export function href(page: Page, params: Params = {}): string {
  return path(page) + queryString({ ...params, tz: new URLSearchParams(location.search).get("tz") });
}

/** A page that the server has named, relative to its own URL. The time zone goes along. */
export function serverLink(link: string): string {
  return `./${link}${queryString({ tz: new URLSearchParams(location.search).get("tz") }).replace("?", "&")}`;
}

/** This page's URL, with some parameters changed. */
export function changed(params: Params, page: Page = currentPage()): string {
  return path(page) + apply(new URLSearchParams(location.search), params);
}

/** Explore, Compare and Findings look at one selection, and hand it to each other. */
export function hasSelection(page: Page): boolean {
  return ["explore", "compare", "findings", "symbols"].includes(page);
}

function announce(): void {
  dispatchEvent(new PopStateEvent("popstate"));
}

export function go(url: string, replace = false): void {
  const target = new URL(url, location.href);
  if (target.href === location.href) return;
  const state = hasSelection(pageOf(target)) ? history.state : null;
  history[replace ? "replaceState" : "pushState"](state, "", url);
  announce();
}

/** `replace` is for what Back should not step through, such as each letter of a search. */
export function update(params: Params, replace = false): void {
  go(changed(params), replace);
}

/** Keeps a text with this entry of the browser's history, so that Back brings it back. */
export function remember(text: string | null): void {
  history.replaceState(text, "");
  announce();
}

function subscribe(notify: () => void): () => void {
  addEventListener("popstate", notify);
  return () => removeEventListener("popstate", notify);
}

export function useRemembered(): string | null {
  return useSyncExternalStore(subscribe, () => (typeof history.state === "string" ? history.state : null));
}

/** These change with each key or click, and must not draw the whole page again. */
const QUICK_PARAMS: Params = { zoom: null, callers: null, callees: null, search: null };

/** All parameters but the quick ones, which `useParam` gives. */
export function useSearch(): URLSearchParams {
  const url = useSyncExternalStore(subscribe, () => changed(QUICK_PARAMS));
  return useMemo(() => new URL(url, location.href).searchParams, [url]);
}

/** Empty if it is missing. */
export function useParam(name: string): string {
  return useSyncExternalStore(subscribe, () => new URLSearchParams(location.search).get(name) ?? "");
}

let resolved: Params = {};

/** Says what the URL leaves to the clock or the store, such as the times of "the last hour". */
export function useResolvedParams(params: Params): void {
  useEffect(() => {
    resolved = params;
    return () => {
      resolved = {};
    };
  });
}

/** A link that shows a colleague what is on screen now, whenever it is opened. */
export function lastingLink(zone: string): string {
  return new URL(changed({ ...resolved, live: null, tz: zone }), location.href).href;
}
