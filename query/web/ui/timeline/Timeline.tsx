import { type JSX, useMemo } from "react";
import { useApi } from "../api/client";
import type { SeriesEvent, TimeSeries } from "../api/types";
import { useLabels } from "../controls/Filters";
import type { Selection } from "../explore/selection";
import { iso, type Span } from "../lib/time";
import type { Params } from "../lib/url";
import { Async } from "../parts/Async";
import { type Line, withWholeSteps } from "./align";
import { Chart, type Mark } from "./Chart";
import { HeatMap } from "./HeatMap";

interface Props {
  label: string;
  /** The type, selector and filters. */
  params: Params;
  /** A label, or empty for one line. */
  groupBy: string;
  selection: Selection;
  window: Span | null;
  onWindow: (window: Span | null) => void;
  /** Given the label's value. */
  onLine?: (value: string) => void;
  height: number;
  hasHeatMap?: boolean;
}

const NO_VALUE = "(none)";
/** More lines than this get fewer points each, so that the reply stays small. */
const MANY_LINES = 100;
const FEW_POINTS = 30;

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

function historyOf({ summary: { history } }: TimeSeries): Span | null {
  return history ? { from: Date.parse(history.from), to: Date.parse(history.to) } : null;
}

function figuresText({ summary }: TimeSeries, groupBy: string): string {
  const nature = summary.rate !== null ? "Rate" : summary.kind === "gauge" ? "Level" : "Total per step";
  return `${nature} of ${groupBy ? `each ${groupBy}` : "all instances together"}`;
}

export function Timeline({ selection, params, groupBy, onLine, onWindow, hasHeatMap, ...chart }: Props): JSX.Element {
  const [{ range }, labels] = [selection, useLabels(selection)];
  const { from, to } = range;
  const isMany = (labels.data?.labels[groupBy]?.length ?? 0) > MANY_LINES;
  const minutes = Math.ceil((to - from) / FEW_POINTS / 60_000);
  // Whole hours are read from rollups.
  const step = isMany && (minutes > 30 ? `${Math.ceil(minutes / 60)}h` : `${minutes}m`);
  const reply = useApi<TimeSeries>(
    "series",
    { ...params, from: iso(from), to: iso(to), group_by: groupBy, step },
    { keep: true, when: !groupBy || labels.isFetched },
  );
  const drawn = useMemo(
    () => reply.data && { ...lines(reply.data, from), marks: reply.data.events.map(mark) },
    [reply.data, from],
  );
  const pick = groupBy && onLine ? (name: string): void => onLine(name === NO_VALUE ? "" : name) : undefined;
  return (
    <Async reply={reply} what="the timeline" height={chart.height + 20}>
      {(series) =>
        drawn && (
          <div className="timeline">
            <Chart
              {...chart}
              {...drawn}
              range={range}
              caption={figuresText(series, groupBy)}
              history={historyOf(series)}
              onLine={pick}
              onWindow={(span) => onWindow(span && withWholeSteps(span, drawn.lines, series.step_seconds * 1000, to))}
            />
            {hasHeatMap && pick && drawn.lines.length > 1 && (
              <HeatMap
                {...drawn}
                range={range}
                stepMs={series.step_seconds * 1000}
                height={chart.height}
                onLine={pick}
              />
            )}
          </div>
        )
      }
    </Async>
  );
}
