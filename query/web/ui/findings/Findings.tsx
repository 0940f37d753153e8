// Every question about one selection, on one page.

import { Anchor, NativeSelect, Stack, Text } from "@mantine/core";
import type { JSX } from "react";
import { Filters } from "../controls/Filters";
import { SelectionBar, WithSelection } from "../explore/Frame";
import { baseParams, type Selection, sides, treeParams } from "../explore/selection";
import { useZone } from "../lib/hooks";
import { spanText } from "../lib/time";
import { changed, update, useSearch } from "../lib/url";
import { Answer } from "./Answer";
import { Pins } from "./Pins";

const LIMITS = ["1%", "2%", "5%", "10%", "25%"];

export function Findings(): JSX.Element {
  return <WithSelection>{(selection) => <Page selection={selection} />}</WithSelection>;
}

function Page({ selection }: { selection: Selection }): JSX.Element {
  const [search, zone] = [useSearch(), useZone()];
  const [base, side] = sides(search, selection);
  const compared = {
    ...treeParams(selection, side),
    ...baseParams(base),
    hide: null,
    absolute: search.has("absolute"),
    per: search.get("per"),
  };
  const whole = { ...treeParams(selection, { ...side, span: selection.range }), hide: null };
  const limit = search.get("fail_over") ?? "";
  // A filter that both sides have stays on both.
  const setFilters = (filter: string[]): void =>
    update({ filter, ...(base.select === side.select ? { base_filter: filter } : {}) });
  const named = (select: string): string => (base.select === side.select ? "" : `${select} `);
  return (
    <Stack gap="xs">
      <SelectionBar selection={selection}>
        <Filters selection={selection} filters={side.filters} onChange={setFilters} />
      </SelectionBar>
      <Answer title="What changed?" route="changes" params={compared}>
        <Text size="xs" c="dimmed">
          {named(side.select) + spanText(side.span, zone)}, against {named(base.select) + spanText(base.span, zone)}.{" "}
          <Anchor href={changed({}, "compare")} inherit>
            Choose other sides
          </Anchor>
        </Text>
      </Answer>
      <Answer title="When did it start?" route="onsets" params={{ ...whole, function: search.get("function") }} />
      <Answer title="What leaks?" route="leaks" params={{ ...whole, type: null }} />
      <Answer title="Which instance is odd?" route="outliers" params={whole} />
      <Answer title="Would it pass a gate?" route="gate" params={{ ...compared, fail_over: limit }} when={limit !== ""}>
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
