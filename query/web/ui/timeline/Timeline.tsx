import { type JSX, useMemo } from "react";
import { useApi } from "../api/client";
import type { SeriesEvent, TimeSeries } from "../api/types";
import { iso, type Span } from "../lib/time";
import type { Params } from "../lib/url";
import { Async } from "../parts/Async";
import { type Line, withWholeSteps } from "./align";
import { Chart, type Mark } from "./Chart";

interface Props {
  label: string;
  /** The type, selector and filters. */
  params: Params;
  /** A label, or empty for one line. */
  groupBy: string;
  range: Span;
  window: Span | null;
  onWindow: (window: Span | null) => void;
  /** Given the label's value. */
  onLine?: (value: string) => void;
  height: number;
}

const NO_VALUE = "(none)";

function mark({ time, kind, count, instances, message }: SeriesEvent): Mark {
  const who = instances.join(", ") + (count > instances.length ? ` and ${count - instances.length} more` : "");
  return { time: Date.parse(time), kind, text: kind === "restart" ? `${who} restarted` : `${who} failed: ${message}` };
}

/** Rates where every profile has one, so that a line does not change with the step. */
function lines({ series, summary }: TimeSeries, from: number): { lines: Line[]; unit: string } {
  const hasRates = summary.rate !== null;
  const line = ({ labels, points }: TimeSeries["series"][number]): Line => ({
    name: Object.values(labels).map((value) => value || NO_VALUE)[0] ?? summary.type,
    // The first step may start before the range, though what it holds does not.
    points: points.map(({ time, value, rate }) => [Math.max(from, Date.parse(time)), hasRates ? (rate ?? 0) : value]),
  });
  return { lines: series.map(line), unit: hasRates ? summary.rate_unit : summary.unit };
}

export function Timeline({ params, groupBy, onLine, onWindow, ...chart }: Props): JSX.Element {
  const { from, to } = chart.range;
  const reply = useApi<TimeSeries>(
    "series",
    { ...params, from: iso(from), to: iso(to), group_by: groupBy },
    { keep: true },
  );
  const drawn = useMemo(
    () => reply.data && { ...lines(reply.data, from), marks: reply.data.events.map(mark) },
    [reply.data, from],
  );
  const pick = groupBy && onLine ? (name: string): void => onLine(name === NO_VALUE ? "" : name) : undefined;
  return (
    <Async reply={reply} height={chart.height + 20}>
      {({ step_seconds }) =>
        drawn && (
          <Chart
            {...chart}
            {...drawn}
            onLine={pick}
            onWindow={(span) => onWindow(span && withWholeSteps(span, drawn.lines, step_seconds * 1000, to))}
          />
        )
      }
    </Async>
  );
}
