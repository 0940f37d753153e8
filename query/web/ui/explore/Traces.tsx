// From a trace to its stacks, and back.

import { Anchor, Text } from "@mantine/core";
import { type JSX, useState } from "react";
import { useApi } from "../api/client";
import type { TimeSeries } from "../api/types";
import { equals } from "../lib/selector";
import { amount, counted } from "../lib/units";
import { changed, type Params, useSearch } from "../lib/url";
import { Async } from "../parts/Async";
import { ShowMore } from "../parts/ShowMore";

export const TRACE_LABELS = ["trace_id", "span_id"];
const PAGE_ROWS = 50;

/** `trace` and `span` are short for the labels that hold their ids, which are stored in lower case. */
export function traceFilter({
  name,
  value,
  operator = "=",
}: {
  name: string;
  value: string;
  operator?: string;
}): string | null {
  const isShort = TRACE_LABELS.includes(`${name}_id`) && operator === "=" && value !== "";
  return isShort ? equals(`${name}_id`, value.trim().toLowerCase()) : null;
}

/** Nothing unless the server has `--trace-url`, and the ids that it names are known. */
export function TraceLink(ids: { trace?: string; span?: string }): JSX.Element | null {
  const template = useApi<string | null>("trace-url", {}, { when: !!(ids.trace || ids.span) }).data;
  const parts = ["trace", "span"] as const;
  if (!template || parts.some((part) => template.includes(`{${part}}`) && !ids[part])) return null;
  const url = template.replace(/\{(trace|span)\}/g, (_, part: "trace" | "span") => encodeURIComponent(ids[part] ?? ""));
  return (
    <Anchor size="xs" href={url} target="_blank" rel="noreferrer">
      Open the trace
    </Anchor>
  );
}

/** The spans of a selection, the costliest first. `labels` are those of `TRACE_LABELS` that it has. */
export function Traces({ params, labels, height }: { params: Params; labels: string[]; height: number }): JSX.Element {
  const [filters, [limit, setLimit]] = [useSearch().getAll("filter"), useState(PAGE_ROWS)];
  const reply = useApi<TimeSeries>("series", { ...params, group_by: labels, step: "3650d" }, { keep: true });
  return (
    <Async reply={reply} what="the traces">
      {({ series, summary }) => {
        const spans = series
          .map((one) => ({ ids: one.labels, total: one.points.reduce((sum, point) => sum + point.value, 0) }))
          .filter(({ ids, total }) => total !== 0 && Object.values(ids).some(Boolean))
          .sort((a, b) => b.total - a.total);
        if (spans.length === 0) return <Text size="sm">No sample of this selection belongs to a trace.</Text>;
        return (
          <div className="scroll" style={{ maxHeight: height }}>
            <table className="dense" aria-label="Traces">
              <thead>
                <tr>
                  <th>Trace and span, which open their stacks</th>
                  <th className="number">Total</th>
                  <td />
                </tr>
              </thead>
              <tbody>
                {spans.slice(0, limit).map(({ ids, total }) => {
                  const named = labels.filter((name) => ids[name]);
                  const own = named.map((name) => equals(name, ids[name] ?? ""));
                  return (
                    <tr key={own.join()}>
                      <td className="name">
                        <a href={changed({ filter: [...new Set([...filters, ...own])], view: null, zoom: null })}>
                          {named.map((name) => ids[name]).join(" ")}
                        </a>
                      </td>
                      <td className="number">{amount(total, summary.unit)}</td>
                      <td className="number">
                        <TraceLink trace={ids.trace_id} span={ids.span_id} />
                      </td>
                    </tr>
                  );
                })}
              </tbody>
            </table>
            {spans.length > limit && (
              <ShowMore limit={limit} onLimit={setLimit}>
                Show more of {counted(spans.length, "span")}
              </ShowMore>
            )}
          </div>
        );
      }}
    </Async>
  );
}
