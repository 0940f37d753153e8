// The buttons that lead from Explore to a comparison.

import { Button } from "@mantine/core";
import type { JSX } from "react";
import { useApi } from "../api/client";
import type { Summary, TimeSeries } from "../api/types";
import { picksProfiles, selector } from "../lib/selector";
import { iso, type Span } from "../lib/time";
import { changed, href, type Page } from "../lib/url";
import { type Selection, type Side, windowParams } from "./selection";
import { OPENED_FUNCTION } from "./tools";

/** What a capture or a round is compared with. */
const USUAL_MS = 900_000;

/** None where the page that opens is to split the range by itself. */
function timeBefore({ window, filters }: Side, { oldest }: Summary): Span | null {
  if (filters.some(picksProfiles) && oldest) return { from: Date.parse(oldest) - USUAL_MS, to: Date.parse(oldest) };
  return window && { from: 2 * window.from - window.to, to: window.from };
}

export function CompareButtons(props: { selection: Selection; side: Side; summary: Summary }): JSX.Element {
  const { selection, side, summary } = props;
  const { type, service, range, asOf } = selection;
  const isFile = side.filters.some((filter) => filter.startsWith("__profile_id__"));
  const [before, base_filter] = [timeBefore(side, summary), side.filters.filter((one) => !picksProfiles(one))];
  const earlier = useApi<TimeSeries>(
    "series",
    {
      type,
      select: selector(service, base_filter),
      as_of: asOf,
      from: iso(before?.from ?? 0),
      to: iso(before?.to ?? 0),
    },
    { when: !!before && !isFile },
  );
  if (isFile) {
    return (
      <Button size="xs" variant="default" component="a" href={href("import")}>
        Compare with another file
      </Button>
    );
  }
  const isAlone = before ? earlier.data?.summary.total === null : summary.oldest === summary.newest;
  if (isAlone) {
    return (
      <Button size="xs" variant="default" disabled>
        Nothing earlier to compare with
      </Button>
    );
  }
  const link = (page: Page): string =>
    changed(
      {
        ...{ ...OPENED_FUNCTION, function: null, view: null, sort: null },
        ...(before && before.from < range.from ? { from: before.from, to: range.to, as_of: asOf } : {}),
        ...windowParams(before, "base_"),
        base_filter,
      },
      page,
    );
  return (
    <>
      <Button size="xs" component="a" href={link("findings")}>
        What is wrong?
      </Button>
      <Button size="xs" variant="default" component="a" href={link("compare")}>
        Compare with before
      </Button>
    </>
  );
}
