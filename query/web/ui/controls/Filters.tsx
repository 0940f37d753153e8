import { Autocomplete, Button, Group, NativeSelect, Pill, Popover } from "@mantine/core";
import { type JSX, useState } from "react";
import { type Reply, useApi } from "../api/client";
import type { LabelList, TimeSeries } from "../api/types";
import type { Selection } from "../explore/selection";
import { matcherText, OPERATORS, selector } from "../lib/selector";
import { iso } from "../lib/time";
import type { Params } from "../lib/url";

const SUGGESTIONS = 50;

function scope({ type, service, range }: Selection): Params {
  return { type, select: selector(service, []), from: iso(range.from), to: iso(range.to) };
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
  const series = useApi<TimeSeries>(
    "series",
    { ...scope(selection), group_by: matcher.name, step: "3650d" },
    { when: ofSamples },
  );
  const sampled = series.data?.series.map((one) => one.labels[matcher.name] ?? "") ?? [];
  const listed = labels && Object.hasOwn(labels.labels, matcher.name) ? labels.labels[matcher.name] : [];
  const values = [...new Set([...(listed ?? []), ...sampled])].filter(Boolean);
  const inside = { withinPortal: false };
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        if (matcher.name) onAdd(matcherText(matcher));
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
        <Chip key={filter} text={filter} onRemove={() => onChange(filters.filter((one) => one !== filter))} />
      ))}
    </>
  );
}
