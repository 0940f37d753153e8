// Every question about one selection, on one page.

import { Anchor, NativeSelect, Stack, Text } from "@mantine/core";
import type { JSX } from "react";
import { useApi } from "../api/client";
import type { Findings as Answers } from "../api/types";
import { Filters } from "../controls/Filters";
import { SelectionBar, WithSelection } from "../explore/Frame";
import {
  baseParams,
  isUnsplit,
  pinnedParams,
  type Selection,
  sideOf,
  sides,
  treeParams,
  windowParams,
} from "../explore/selection";
import { spanText } from "../lib/time";
import { changed, update, useResolvedParams, useSearch } from "../lib/url";
import { Answer } from "./Answer";
import { Pins } from "./Pins";

const LIMITS = ["1%", "2%", "5%", "10%", "25%"];

export function Findings(): JSX.Element {
  return <WithSelection>{(selection) => <Page selection={selection} />}</WithSelection>;
}

function Page({ selection }: { selection: Selection }): JSX.Element {
  const [search, { zone }] = [useSearch(), selection];
  const whole = { ...treeParams(selection, { ...sideOf(search, selection), span: selection.range }), hide: null };
  const onsetParams = { ...whole, function: search.get("function") };
  // Halves would hide a change that is not in the middle, so the sides meet where one began.
  const [onsets, splitsItself] = [useApi<Answers>("onsets", onsetParams), isUnsplit(search, selection)];
  const onset = splitsItself ? onsets.data?.findings[0]?.time : null;
  const [base, side] = sides(search, selection, onset ? Date.parse(onset) : undefined);
  const isSplit = !splitsItself || !onsets.isPending;
  useResolvedParams(pinnedParams(selection, isSplit ? side.span : null, isSplit ? base.span : null));
  const compared = {
    ...treeParams(selection, side),
    ...baseParams(base),
    hide: null,
    absolute: search.has("absolute"),
    per: search.get("per"),
  };
  // An instance that has become odd looks merely unsteady over the whole window.
  const sinceOnset = onset ? { ...treeParams(selection, side), hide: null } : whole;
  const limit = search.get("fail_over") ?? "";
  // A filter that both sides have stays on both.
  const setFilters = (filter: string[]): void =>
    update({ filter, ...(base.select === side.select ? { base_filter: filter } : {}) });
  const named = (select: string): string => (base.select === side.select ? "" : `${select} `);
  const sidesText = `${named(side.select)}${spanText(side.span, zone)}${onset ? ", since the change began" : ""}, against ${named(base.select)}${spanText(base.span, zone)}`;
  return (
    <Stack gap="xs">
      <SelectionBar selection={selection}>
        <Filters selection={selection} filters={side.filters} onChange={setFilters} />
      </SelectionBar>
      <Answer title="What changed?" route="changes" params={compared} when={isSplit}>
        <Text size="xs" c="dimmed">
          {isSplit ? sidesText : "Waiting to learn when it started"}.{" "}
          <Anchor
            href={changed({ ...windowParams(side.span), ...windowParams(base.span, "base_") }, "compare")}
            inherit
            underline="always"
          >
            Choose other sides
          </Anchor>
        </Text>
      </Answer>
      <Answer title="When did it start?" route="onsets" params={onsetParams} />
      <Answer title="What leaks?" route="leaks" params={{ ...whole, type: null }} />
      <Answer title="Which instance is odd?" route="outliers" params={sinceOnset} when={isSplit}>
        {onset && (
          <Text size="xs" c="dimmed">
            Since the change began
          </Text>
        )}
      </Answer>
      <Answer
        title="Would it pass a gate?"
        route="gate"
        params={{ ...compared, fail_over: limit }}
        when={isSplit && limit !== ""}
      >
        <NativeSelect
          size="xs"
          aria-label="Fail over"
          data={[{ value: "", label: "Choose a limit" }, ...new Set([...LIMITS, limit].filter(Boolean))]}
          value={limit}
          onChange={(event) => update({ fail_over: event.target.value }, true)}
        />
      </Answer>
      <Pins selection={selection} />
    </Stack>
  );
}
