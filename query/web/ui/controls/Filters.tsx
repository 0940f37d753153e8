import { Autocomplete, Button, Group, NativeSelect, Pill, Popover } from "@mantine/core";
import { type JSX, useState } from "react";
import { type Reply, useApi } from "../api/client";
import type { ImportList, LabelList } from "../api/types";
import type { Selection } from "../explore/selection";
import { TraceLink, traceFilter } from "../explore/Traces";
import { filterValue, matcherText, OPERATORS, selector } from "../lib/selector";
import { iso } from "../lib/time";
import { counted } from "../lib/units";
import type { Params } from "../lib/url";

const SUGGESTIONS = 50;

function scope({ type, service, range, asOf }: Selection): Params {
  return { type, select: selector(service, []), from: iso(range.from), to: iso(range.to), as_of: asOf };
}

export function useLabels(selection: Selection): Reply<LabelList> {
  return useApi<LabelList>("labels", scope(selection), { keep: true });
}

export function labelNames(list: LabelList | undefined): string[] {
  return [...new Set([...Object.keys(list?.labels ?? {}), ...(list?.sample_labels ?? [])])];
}

function NewFilter({ selection, onAdd }: { selection: Selection; onAdd: (filter: string) => void }): JSX.Element {
  const [matcher, setMatcher] = useState({ name: "", operator: "=", value: "" });
  const labels = useLabels(selection).data;
  // A sample label's values are only found by reading samples, so they wait until it is chosen.
  const ofSamples = labels?.sample_labels.includes(matcher.name) ?? false;
  const sampled = useApi<LabelList>("labels", { ...scope(selection), values_of: matcher.name }, { when: ofSamples });
  const known = sampled.data?.labels ?? labels?.labels ?? {};
  const values = (Object.hasOwn(known, matcher.name) ? (known[matcher.name] ?? []) : []).filter(Boolean);
  const inside = { withinPortal: false };
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        if (matcher.name) onAdd(traceFilter(matcher) ?? matcherText(matcher));
      }}
    >
      <Group gap={6} align="end" wrap="nowrap">
        <Autocomplete
          size="xs"
          label="Label"
          w={150}
          data={labelNames(labels)}
          limit={SUGGESTIONS}
          comboboxProps={inside}
          value={matcher.name}
          onChange={(name) => setMatcher({ ...matcher, name })}
        />
        <NativeSelect
          size="xs"
          label="Test"
          w={64}
          data={[...OPERATORS]}
          value={matcher.operator}
          onChange={(event) => setMatcher({ ...matcher, operator: event.target.value })}
        />
        <Autocomplete
          size="xs"
          label="Value"
          w={260}
          data={values}
          limit={SUGGESTIONS}
          comboboxProps={inside}
          value={matcher.value}
          onChange={(value) => setMatcher({ ...matcher, value })}
        />
        <Button size="xs" type="submit" disabled={!matcher.name}>
          Add
        </Button>
      </Group>
    </form>
  );
}

export function Chip({ text, onRemove }: { text: string; onRemove: () => void }): JSX.Element {
  const remove = { "aria-label": `Remove ${text}`, "aria-hidden": false, tabIndex: 0 };
  return (
    <Pill withRemoveButton onRemove={onRemove} removeButtonProps={remove} title={text} className="chip">
      {text}
    </Pill>
  );
}

/** Files go by their names, not their ids. */
function FilterChip({ filter, onRemove }: { filter: string; onRemove: () => void }): JSX.Element {
  const id = filterValue(filter, "__profile_id__");
  const name = useApi<ImportList>("imports", { id }, { when: !!id }).data?.imports[0]?.name;
  const several = filter.startsWith("__profile_id__=~") && counted(filter.split("|").length, "file");
  return (
    <>
      <Chip text={name || several || filter} onRemove={onRemove} />
      <TraceLink trace={filterValue(filter, "trace_id")} span={filterValue(filter, "span_id")} />
    </>
  );
}

interface Props {
  selection: Selection;
  filters: string[];
  onChange: (filters: string[]) => void;
}

/** Label filters as chips, and a form with completion to add one. */
export function Filters({ selection, filters, onChange }: Props): JSX.Element {
  const [opened, setOpened] = useState(false);
  const add = (filter: string): void => {
    setOpened(false);
    onChange([...new Set([...filters, filter])]);
  };
  return (
    <>
      <Popover opened={opened} onChange={setOpened} position="bottom-start" shadow="md" trapFocus returnFocus>
        <Popover.Target>
          <Button size="xs" variant="default" onClick={() => setOpened(!opened)}>
            Add filter
          </Button>
        </Popover.Target>
        <Popover.Dropdown>
          <NewFilter selection={selection} onAdd={add} />
        </Popover.Dropdown>
      </Popover>
      {[...new Set(filters)].map((filter) => (
        <FilterChip key={filter} filter={filter} onRemove={() => onChange(filters.filter((one) => one !== filter))} />
      ))}
    </>
  );
}
