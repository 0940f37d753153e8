// What Explore, Compare and Findings share: the way in, and the bar at the top.

import { Button, Group, Switch } from "@mantine/core";
import { useIsFetching } from "@tanstack/react-query";
import { type JSX, type ReactNode, useEffect } from "react";
import { useApi } from "../api/client";
import type { LabelList } from "../api/types";
import { Choice, plain } from "../controls/Choice";
import { Chip } from "../controls/Filters";
import { RangePicker } from "../controls/RangePicker";
import { patternText, picksProfiles, selector } from "../lib/selector";
import { iso, openingRange, wallClock } from "../lib/time";
import { type Params, update, useSearch } from "../lib/url";
import { Async, Loading } from "../parts/Async";
import { BadLink } from "../parts/BadLink";
import { FirstProfile } from "../parts/FirstProfile";
import { ALL_SERVICES, extent, NO_ZOOM, type Selection, STACK_FILTERS, servicesOf, windowParams } from "./selection";
import { useSelection } from "./useSelection";

/** What another range leaves behind. */
export const NEW_RANGE: Params = { ...windowParams(null), ...windowParams(null, "base_"), as_of: null };
const LIVE_EVERY_MS = 5000;

export function WithSelection({ children }: { children: (selection: Selection) => ReactNode }): ReactNode {
  const { status, selection, problem } = useSelection();
  if (problem) return <BadLink problem={problem} />;
  if (selection) return children(selection);
  return (
    <Async reply={status} what="the list of services">
      {({ profiles }) => (profiles > 0 ? !status.isError && <Loading what="the list of services" /> : <FirstProfile />)}
    </Async>
  );
}

function chooseService({ services, range, type, now }: Selection, service: string): void {
  const own = servicesOf(services, service);
  const data = extent(own, type);
  const isElsewhere = data && (data.to < range.from || data.from >= range.to);
  update({
    ...NO_ZOOM,
    ...(isElsewhere ? { ...openingRange(data, now), ...NEW_RANGE } : {}),
    ...(data ? {} : { type: null, from: null, to: null, ...NEW_RANGE }),
    ...{ filter: null, base_filter: null, function: null, focus: null, ignore: null, hide: null, by: null },
    service,
  });
}

/** Of a capture, a round or some files, only their own. */
function useTypes({ services, service, range }: Selection, filters: string[]): string[] {
  const isPicked = filters.some(picksProfiles);
  const scope = { select: selector(service, filters), from: iso(range.from), to: iso(range.to) };
  const own = useApi<LabelList>("labels", scope, { when: isPicked }).data?.types;
  return (isPicked ? (own ?? []) : servicesOf(services, service).flatMap((one) => one.types)).toSorted();
}

function Freshness({ selection: { hasNewer, refresh, now, zone } }: { selection: Selection }): JSX.Element {
  const search = useSearch();
  const canBeLive = (search.get("to") ?? "now") === "now";
  const isLive = canBeLive && search.has("live");
  const isBusy = useIsFetching({ predicate: ({ queryKey }) => queryKey[0] !== "status" }) > 0;
  useEffect(() => {
    if (!isLive || !hasNewer || isBusy) return;
    const timer = setTimeout(refresh, LIVE_EVERY_MS);
    return () => clearTimeout(timer);
  }, [isLive, hasNewer, isBusy, refresh]);
  return (
    <>
      <Button
        size="xs"
        variant={hasNewer && !isLive ? "filled" : "default"}
        title={`This page shows the store as it was at ${wallClock(now, zone)}`}
        onClick={refresh}
      >
        {hasNewer && !isLive ? "Newer data: refresh" : "Refresh"}
      </Button>
      {canBeLive && <Switch size="xs" label="Live" checked={isLive} onChange={() => update({ live: !isLive }, true)} />}
    </>
  );
}

/** `children` are the label filters, where the page has only one set. */
export function SelectionBar({ selection, children }: { selection: Selection; children?: ReactNode }): JSX.Element {
  const { services, service, type, range, stacks, refresh } = selection;
  const search = useSearch();
  const types = useTypes(selection, search.getAll("filter"));
  const names = services.filter((one) => one.types.length > 0).map((one) => one.service);
  return (
    <Group gap="xs" align="start">
      <Group gap="xs" flex="1 1 380px" miw={0}>
        <Choice
          label="Service"
          value={service || ALL_SERVICES}
          options={[...plain(names), [ALL_SERVICES, "All services"]]}
          onChange={(chosen) => chooseService(selection, chosen)}
        />
        <Choice
          label="Type"
          value={type}
          options={plain(types)}
          onChange={(chosen) => update({ type: chosen, ...NO_ZOOM })}
        />
        {children}
        {STACK_FILTERS.flatMap((kind) =>
          [...new Set(stacks[kind])].map((pattern) => (
            <Chip
              key={kind + pattern}
              text={`${kind} ${patternText(pattern)}`}
              onRemove={() => update({ [kind]: stacks[kind].filter((one) => one !== pattern), ...NO_ZOOM })}
            />
          )),
        )}
      </Group>
      <Group gap="xs">
        <RangePicker
          from={search.get("from") ?? ""}
          to={search.get("to")?.replace(/^now$/, "") ?? ""}
          range={range}
          all={extent(servicesOf(services, service)) ?? undefined}
          onChange={(chosen) => {
            update({ ...chosen, ...NEW_RANGE });
            refresh();
          }}
        />
        <Freshness selection={selection} />
      </Group>
    </Group>
  );
}
