import { Group, Text, UnstyledButton } from "@mantine/core";
import { useElementSize } from "@mantine/hooks";
import { type JSX, type PointerEvent, useEffect, useMemo, useRef, useState } from "react";
import UPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { useDark, useZone } from "../lib/hooks";
import { type Span, wallClock } from "../lib/time";
import { amount, counted } from "../lib/units";
import { Tip } from "../parts/Tip";
import { align, type Line, largest, lonePoints } from "./align";

export interface Mark {
  time: number;
  kind: "failure" | "restart";
  text: string;
}

interface Props {
  label: string;
  lines: Line[];
  unit: string;
  range: Span;
  height: number;
  /** What the values are. */
  caption: string;
  marks?: Mark[];
  /** The time whose samples have expired. */
  history?: Span | null;
  /** The chosen part of the range. */
  window?: Span | null;
  /** Null for a click without a drag. */
  onWindow?: (window: Span | null) => void;
  onLine?: (name: string) => void;
}

/** Okabe and Ito's palette, its blue lightened for the dark theme, and three more. */
const COLORS = [
  "#1f87cc",
  "#e69f00",
  "#009e73",
  "#cc79a7",
  "#56b4e9",
  "#d55e00",
  "#8f7ae5",
  "#b5a400",
  "#8c8c8c",
  "#a6761d",
];
const BYTE_STEPS = Array.from({ length: 74 }, (_, power) => 2 ** (power - 10));
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 4 });
const MAX_LINES = 40;
const LINES_LISTED = 10;
const [AXIS_PX, RIGHT_PX, TOP_PX, BOTTOM_PX] = [80, 16, 14, 26];
const NEAR_PX = 8;

const colorOf = (at: number): string => COLORS[at % COLORS.length] ?? "";

function options(
  lines: Line[],
  { unit, range }: Pick<Props, "unit" | "range">,
  zone: string,
  dark: boolean,
): Omit<UPlot.Options, "width" | "height"> {
  const axis = { stroke: dark ? "#a6a7ab" : "#5c636a", font: "11px system-ui, sans-serif", ticks: { show: false } };
  const grid = { stroke: dark ? "#ffffff14" : "#00000010", width: 1 };
  const tick = (time: number, stepMs: number): string => {
    const wall = wallClock(time, zone);
    if (stepMs >= 20 * 86_400_000) return wall.slice(0, 7);
    return wall.endsWith("00:00:00") ? wall.slice(5, 10) : wall.slice(11, stepMs < 60_000 ? 19 : 16);
  };
  const short = (value: number): string =>
    (Math.abs(value) >= 1e5 && /^count/.test(unit) ? COMPACT.format(value) + unit.slice(5) : amount(value, unit))
      .replace(/(\.\d*?)0+\b/, "$1")
      .replace(/\.(?!\d)/, "")
      .replace(/^1 cores/, "1 core");
  return {
    ms: 1,
    tzDate: (time) => UPlot.tzDate(new Date(time), zone),
    padding: [TOP_PX, RIGHT_PX, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: {
      x: { range: [range.from, range.to] },
      y: { range: (_, low, high) => [Math.min(0, low ?? 0), Math.max(0, high ?? 0) * 1.08 || (low < 0 ? 0 : 1)] },
    },
    axes: [
      {
        ...axis,
        grid,
        size: BOTTOM_PX,
        space: 80,
        values: (_, times, _axis, _space, step) => times.map((time) => tick(time, step)),
      },
      {
        ...axis,
        grid,
        size: AXIS_PX,
        space: 26,
        gap: 5,
        ...(unit.startsWith("bytes") && { incrs: BYTE_STEPS }),
        values: (_, values) => values.map(short),
      },
    ],
    series: [
      {},
      ...lines.map(
        (_, at): UPlot.Series => ({
          stroke: colorOf(at),
          width: 1.5,
          fill: lines.length === 1 ? `${colorOf(at)}22` : undefined,
          points: {
            show: false,
            size: 6,
            fill: colorOf(at),
            filter: (plot, own) =>
              lonePoints([...(plot.data[own] ?? [])], (at) => plot.valToPos(plot.data[0][at] ?? 0, "x")),
          },
        }),
      ),
    ],
  };
}

export function Chart({
  label,
  lines: all,
  unit,
  range,
  height,
  caption,
  marks = [],
  history,
  window,
  onWindow,
  onLine,
}: Props): JSX.Element {
  const { ref: sizer, width } = useElementSize<HTMLDivElement>();
  const host = useRef<HTMLDivElement>(null);
  const [pointer, setPointer] = useState<{ time: number; x: number; y: number } | null>(null);
  const [dragFrom, setDragFrom] = useState<number | null>(null);
  const [zone, dark] = [useZone(), useDark()];
  const lines = useMemo(() => largest(all, MAX_LINES), [all]);
  const { from, to } = range;

  useEffect(() => {
    if (!host.current || width === 0) return;
    const { times, values } = align(lines);
    const settings = { ...options(lines, { unit, range: { from, to } }, zone, dark), width, height };
    const plot = new UPlot(settings, [times, ...values], host.current);
    return () => plot.destroy();
  }, [lines, unit, from, to, zone, dark, width, height]);

  const msPerPx = (to - from) / Math.max(1, width - AXIS_PX - RIGHT_PX);
  const clamp = (time: number): number => Math.min(to, Math.max(from, time));
  const left = (time: number): number => (clamp(time) - from) / msPerPx;
  const timeAt = (event: PointerEvent): number =>
    Math.round(clamp(from + (event.clientX - event.currentTarget.getBoundingClientRect().left) * msPerPx));
  const between = (a: number, b: number): Span => ({ from: Math.min(a, b), to: Math.max(a, b) });
  const shaded = dragFrom !== null && pointer ? between(dragFrom, pointer.time) : window;

  return (
    <div>
      <div ref={sizer} className="chart" style={{ height }}>
        <div ref={host} />
        <div
          className="plot"
          role="img"
          aria-label={label}
          style={{ left: AXIS_PX, right: RIGHT_PX, top: TOP_PX, bottom: BOTTOM_PX, cursor: onWindow && "crosshair" }}
          onPointerMove={(event) => setPointer({ time: timeAt(event), x: event.clientX, y: event.clientY })}
          onPointerLeave={() => setPointer(null)}
          onPointerCancel={() => setDragFrom(null)}
          onPointerDown={(event) => {
            if (!onWindow || event.button !== 0) return;
            event.currentTarget.setPointerCapture(event.pointerId);
            setDragFrom(timeAt(event));
          }}
          onPointerUp={(event) => {
            if (dragFrom === null) return;
            const span = between(dragFrom, timeAt(event));
            setDragFrom(null);
            onWindow?.(span.to - span.from > 3 * msPerPx ? span : null);
          }}
        >
          {history && (
            <div
              className="history"
              style={{ left: left(history.from), width: left(history.to) - left(history.from) }}
            />
          )}
          {shaded && (
            <div className="window" style={{ left: left(shaded.from), width: left(shaded.to) - left(shaded.from) }} />
          )}
          {marks.map(({ time, kind }) => (
            <div key={`${kind}${time}`} className={`mark ${kind}`} style={{ left: left(time) }} />
          ))}
          {pointer && <div className="hairline" style={{ left: left(pointer.time) }} />}
        </div>
      </div>
      {pointer && dragFrom === null && (
        <Tip x={pointer.x} y={pointer.y}>
          <Readout lines={lines} marks={marks} unit={unit} time={pointer.time} nearMs={NEAR_PX * msPerPx} />
        </Tip>
      )}
      <Legend
        caption={caption}
        lines={lines}
        left={all.length - lines.length}
        marks={marks}
        history={history}
        onLine={onLine}
      />
    </div>
  );
}

interface ReadoutProps extends Pick<Props, "lines" | "unit"> {
  marks: Mark[];
  time: number;
  nearMs: number;
}

function Readout({ lines, marks, unit, time, nearMs }: ReadoutProps): JSX.Element {
  const zone = useZone();
  const times = lines.flatMap(({ points }) => points.map(([at]) => at));
  const nearest = times.reduce((best, at) => (Math.abs(at - time) < Math.abs(best - time) ? at : best), Infinity);
  const at = Math.abs(nearest - time) <= 5 * nearMs ? nearest : time;
  const values = lines.flatMap(({ name, points }, place) =>
    points.filter(([own]) => own === at).map(([, value]) => ({ name, value, color: colorOf(place) })),
  );
  const near = marks.filter((mark) => Math.abs(mark.time - time) <= nearMs).slice(0, 4);
  return (
    <>
      <b>{wallClock(at, zone)}</b>
      {values.length === 0 && <div>Nothing was profiled here.</div>}
      <table>
        <tbody>
          {values
            .sort((a, b) => b.value - a.value)
            .slice(0, LINES_LISTED)
            .map(({ name, value, color }) => (
              <tr key={name}>
                <th>
                  <span className="swatch" style={{ background: color }} />
                  {name}
                </th>
                <td>{amount(value, unit)}</td>
              </tr>
            ))}
        </tbody>
      </table>
      {near.map(({ time, kind, text }) => (
        <div key={`${kind}${time}`}>
          <span className={`swatch ${kind}`} />
          {text}
        </div>
      ))}
    </>
  );
}

function Legend({
  caption,
  lines,
  left,
  marks,
  history,
  onLine,
}: Pick<Props, "caption" | "lines" | "history" | "onLine"> & { left: number; marks: Mark[] }): JSX.Element {
  const zone = useZone();
  const kinds = (["failure", "restart"] as const).filter((kind) => marks.some((mark) => mark.kind === kind));
  return (
    <Group gap="0 14px" pl={AXIS_PX} className="legend">
      <Text size="xs" c="dimmed">
        {caption}
      </Text>
      {history && (
        <Text size="xs" title="History has each hour's totals and its larger stacks, but no lines or sample labels.">
          <span className="swatch history" />
          history: no samples before {wallClock(history.to, zone).slice(0, 16)}
        </Text>
      )}
      {kinds.map((kind) => (
        <Text key={kind} size="xs">
          <span className={`swatch ${kind}`} />
          {kind === "failure" ? "failed scrape" : "restart"}
        </Text>
      ))}
      {lines.map(({ name }, at) => (
        <UnstyledButton
          key={name}
          fz="xs"
          disabled={!onLine}
          title={onLine && `Show only ${name}`}
          onClick={() => onLine?.(name)}
        >
          <span className="swatch" style={{ background: colorOf(at) }} />
          {name}
        </UnstyledButton>
      ))}
      {left > 0 && (
        <Text size="xs" c="dimmed">
          {counted(left, "smaller line")} left out
        </Text>
      )}
    </Group>
  );
}
