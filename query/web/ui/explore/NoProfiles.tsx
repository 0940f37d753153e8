import { Button, Group, Text } from "@mantine/core";
import type { JSX } from "react";
import { useApi } from "../api/client";
import type { TimeSeries } from "../api/types";
import { spanText } from "../lib/time";
import { type Params, update } from "../lib/url";
import { Async, Empty } from "../parts/Async";
import { Notes } from "../parts/SummaryLine";
import { nearestWindow } from "../timeline/align";
import { NEW_RANGE } from "./Frame";
import { type Selection, type Side, windowParams } from "./selection";

interface Props {
  title: string;
  selection: Selection;
  side: Side;
  notes: string[];
  /** For a side of a comparison, the start of its parameters' names. */
  prefix?: string;
}

/** Says why a side is empty, and offers the nearest window that is not. */
export function NoProfiles({ title, selection, side, notes, prefix }: Props): JSX.Element {
  const { type, range, zone, refresh } = selection;
  const reply = useApi<TimeSeries>("series", { type, select: side.select });
  const open = (params: Params): void => {
    update(params);
    refresh();
  };
  return (
    <Empty title={title}>
      <Notes notes={notes} />
      <Async reply={reply} what="the nearest time with profiles" height={30}>
        {({ series, step_seconds }) => {
          const times = series.flatMap(({ points }) => points.filter((one) => one.profiles > 0));
          const near = nearestWindow(
            times.map((one) => Date.parse(one.time)),
            step_seconds * 1000,
            side.span,
          );
          const wider = near && { from: Math.min(range.from, near.from), to: Math.max(range.to, near.to) };
          const params = prefix === undefined ? { ...near, ...NEW_RANGE } : { ...wider, ...windowParams(near, prefix) };
          return (
            <Group justify="center" gap="xs">
              {near ? (
                <Button size="xs" onClick={() => open(params)}>
                  Go to the nearest data, {spanText(near, zone)}
                </Button>
              ) : (
                <Text size="sm">No other time has any either.</Text>
              )}
              {side.filters.length > 0 && (
                <Button size="xs" variant="default" onClick={() => update({ [`${prefix ?? ""}filter`]: null })}>
                  Remove the filters
                </Button>
              )}
            </Group>
          );
        }}
      </Async>
    </Empty>
  );
}
