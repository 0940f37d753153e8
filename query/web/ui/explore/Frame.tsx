// What Explore and Compare share: the way in, and the bar at the top.

import { Anchor, Button, Code, Group, Text } from "@mantine/core";
import type { JSX, ReactNode } from "react";
import { serverNow } from "../api/client";
import { Choice, plain } from "../controls/Choice";
import { Chip } from "../controls/Filters";
import { RangePicker } from "../controls/RangePicker";
import { patternText } from "../lib/selector";
import { openingRange } from "../lib/time";
import { href, type Params, update, useSearch } from "../lib/url";
import { Async, Empty, Loading } from "../parts/Async";
import {
  ALL_SERVICES,
  extent,
  NO_ZOOM,
  type Selection,
  STACK_FILTERS,
  servicesOf,
  useSelection,
  windowParams,
} from "./selection";

const NO_WINDOWS = { ...windowParams(null), ...windowParams(null, "base_") };

export function WithSelection({ children }: { children: (selection: Selection) => ReactNode }): ReactNode {
  const { status, selection } = useSelection();
  if (selection) return children(selection);
  return (
    <Async reply={status}>
      {({ profiles }) =>
        profiles > 0 ? (
          <Loading />
        ) : (
          <Empty title="Waiting for the first profile">
            <Text size="sm">
              This page opens by itself once there is one.{" "}
              <Anchor href={href("targets")} inherit>
                Targets
              </Anchor>{" "}
              shows what is being profiled. To see something now, drop a pprof file anywhere on this page.
            </Text>
            <Code block>
              {"flamelake serve --pd 10.0.0.1:2379\nflamelake serve --target api=http://127.0.0.1:6060"}
            </Code>
          </Empty>
        )
      }
    </Async>
  );
}

/** The URL's changes that lead to a service's newest data. */
export function newestData({ services }: Selection, service: string): Params {
  return { ...openingRange(extent(servicesOf(services, service)), serverNow()), ...NO_WINDOWS };
}

function chooseService(selection: Selection, service: string): void {
  const own = servicesOf(selection.services, service);
  const [data, { range, type }] = [extent(own), selection];
  update({
    ...NO_ZOOM,
    ...(data.to < range.from || data.from >= range.to ? newestData(selection, service) : {}),
    ...{ filter: null, base_filter: null, function: null, focus: null, ignore: null, hide: null, by: null },
    service,
    type: own.some((one) => one.types.includes(type)) ? type : null,
  });
}

/** `children` are the label filters, where the page has only one set. */
export function SelectionBar({ selection, children }: { selection: Selection; children?: ReactNode }): JSX.Element {
  const { services, service, type, range, stacks, refresh } = selection;
  const search = useSearch();
  const own = servicesOf(services, service);
  const names = services.filter((one) => one.types.length > 0).map((one) => one.service);
  return (
    <Group gap="xs" wrap="nowrap" align="start">
      <Group gap="xs" flex={1} miw={0}>
        <Choice
          label="Service"
          value={service || ALL_SERVICES}
          options={[...plain(names), [ALL_SERVICES, "All services"]]}
          onChange={(chosen) => chooseService(selection, chosen)}
        />
        <Choice
          label="Type"
          value={type}
          options={plain(own.flatMap((one) => one.types).sort())}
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
      <RangePicker
        from={search.get("from") ?? ""}
        to={search.get("to") ?? ""}
        range={range}
        all={extent(own)}
        onChange={(chosen) => {
          update({ ...chosen, ...NO_WINDOWS });
          refresh();
        }}
      />
      <Button size="xs" variant="default" flex="none" disabled={search.has("to")} onClick={refresh}>
        Refresh
      </Button>
    </Group>
  );
}
