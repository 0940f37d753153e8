// Calls to the HTTP API. Each reply is kept under its own URL, so a late one cannot show in another's place.

import { keepPreviousData, type UseQueryResult, useQuery } from "@tanstack/react-query";
import { type Params, queryString } from "../lib/url";

export class ApiError extends Error {
  /** Null when the server was not reached. */
  readonly status: number | null;

  constructor(message: string, status: number | null) {
    super(message);
    this.status = status;
  }
}

let skewMs = 0;

/** The server's time, which "the last hour" must go by when this machine's clock is off. */
export function serverNow(): number {
  return Date.now() + skewMs;
}

export function apiUrl(route: string, params: Params = {}): string {
  return `api/v1/${route}${queryString(params)}`;
}

export async function send(url: string, init: RequestInit = {}): Promise<Response> {
  const response = await fetch(url, init).catch((error: unknown) => {
    throw init.signal?.aborted ? error : new ApiError("The server cannot be reached. Is it still running?", null);
  });
  const skew = Date.parse(response.headers.get("date") ?? "") - Date.now();
  // The header has only whole seconds.
  skewMs = Math.abs(skew) > 5000 ? skew + 1000 : 0;
  if (response.ok) return response;
  const body: { message?: string } = await response.json().catch(() => ({}));
  const message = body.message ?? `the server answered ${response.status} ${response.statusText}`;
  throw new ApiError(message.charAt(0).toUpperCase() + message.slice(1), response.status);
}

export async function call<T>(method: string, route: string, body?: unknown): Promise<T> {
  const json =
    body === undefined ? {} : { body: JSON.stringify(body), headers: { "content-type": "application/json" } };
  return (await send(apiUrl(route), { method, ...json })).json();
}

interface Options<T> {
  /** False asks nothing. */
  when?: boolean;
  /** Milliseconds until it is asked again, or false. */
  every?: (data: T | undefined) => number | false;
  /** Shows the last URL's reply, marked as such, until this one's comes. */
  keep?: boolean;
}

export type Reply<T> = UseQueryResult<T, Error>;

export async function get<T>(route: string, params: Params = {}, signal?: AbortSignal): Promise<T> {
  return (await send(apiUrl(route, params), { signal })).json();
}

export function useApi<T>(route: string, params: Params = {}, options: Options<T> = {}): Reply<T> {
  const url = apiUrl(route, params);
  return useQuery({
    queryKey: [route, url],
    queryFn: ({ signal }) => get<T>(route, params, signal),
    enabled: options.when ?? true,
    refetchInterval: (query) => options.every?.(query.state.data) ?? false,
    // The store as it was at one moment does not change.
    staleTime: params.as_of ? Infinity : 0,
    placeholderData: options.keep ? keepPreviousData : undefined,
  });
}
