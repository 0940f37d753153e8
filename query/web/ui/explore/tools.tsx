// The controls over a flame graph, which Explore and Compare share.

import { Button, CloseButton, Menu, Switch, Text, TextInput } from "@mantine/core";
import { useDebouncedValue, useHotkeys, useViewportSize } from "@mantine/hooks";
import { type JSX, useMemo, useRef } from "react";
import { useApi } from "../api/client";
import type { Top } from "../api/types";
import { Choice, plain } from "../controls/Choice";
import { labelNames, useLabels } from "../controls/Filters";
import type { Action } from "../flame/FlameCanvas";
import { exactly, searchPattern } from "../lib/selector";
import { amount, percent } from "../lib/units";
import { go, type Params, update, useSearch } from "../lib/url";
import { NO_ZOOM, type Selection } from "./selection";

const NO_GROUPS = "-";

export function actionsOf({ stacks }: Selection, open: (name: string) => string): Action[] {
  const add =
    (kind: keyof Selection["stacks"]) =>
    (name: string): void =>
      update({ [kind]: [...stacks[kind], exactly(name)], ...NO_ZOOM });
  return [
    { label: "Callers and callees", key: "c", run: (name) => go(open(name)) },
    { label: "Focus", key: "f", run: add("focus") },
    { label: "Hide frame", key: "h", run: add("hide") },
    { label: "Drop stacks", key: "d", run: add("ignore") },
  ];
}

/** The flame graph's own parameters. */
export function useShape(): Params {
  const search = useSearch();
  return { invert: search.has("invert"), max_nodes: search.get("nodes") };
}

/** The height left for a panel below `above` pixels, but never too little to be of use. */
export function usePanelHeight(above: number): number {
  return Math.max(440, (useViewportSize().height || innerHeight) - above);
}

export function useSearchPattern(): ReturnType<typeof searchPattern> {
  const text = useSearch().get("search") ?? "";
  return useMemo(() => searchPattern(text), [text]);
}

export function SearchBox(): JSX.Element {
  const input = useRef<HTMLInputElement>(null);
  const text = useSearch().get("search") ?? "";
  useHotkeys([["/", () => input.current?.focus()]]);
  const clear = <CloseButton size="sm" aria-label="Clear the search" onClick={() => update({ search: null }, true)} />;
  return (
    <TextInput
      ref={input}
      size="xs"
      w={220}
      aria-label="Search functions"
      placeholder="Search functions  ( / )"
      value={text}
      onChange={(event) => update({ search: event.target.value }, true)}
      rightSection={text && clear}
    />
  );
}

/** From the server, since the graph on screen lacks the stacks that its budget cut. */
export function MatchedShare({ params, total }: { params: Params; total: number | null }): JSX.Element | null {
  const pattern = useSearchPattern()?.server;
  const [settled] = useDebouncedValue(pattern, 250);
  const focus = [...[params.focus].flat().map(String), settled ?? ""];
  const reply = useApi<Top>("top", { ...params, focus, limit: 1 }, { when: !!settled && settled === pattern });
  if (!pattern || !total) return null;
  const matched = settled === pattern ? reply.data?.summary : undefined;
  const text =
    typeof matched?.total === "number"
      ? `${percent(matched.total / total)} matched (${amount(matched.total, matched.unit)})`
      : "…";
  return (
    <Text size="xs" fw={600} role="status">
      {reply.error?.message ?? text}
    </Text>
  );
}

export function InvertSwitch(): JSX.Element {
  const inverted = useSearch().has("invert");
  const toggle = (): void => update({ invert: !inverted, ...NO_ZOOM });
  useHotkeys([["i", toggle]]);
  return <Switch size="xs" label="Invert" checked={inverted} onChange={toggle} />;
}

export function useGroupBy({ service }: Selection): string {
  const by = useSearch().get("by") ?? (service ? "instance" : "service");
  return by === NO_GROUPS ? "" : by;
}

export function GroupBy({ selection }: { selection: Selection }): JSX.Element {
  const options: [string, string][] = [[NO_GROUPS, "nothing"], ...plain(labelNames(useLabels(selection).data))];
  return (
    <Choice
      label="Lines by"
      value={useGroupBy(selection) || NO_GROUPS}
      options={options}
      onChange={(by) => update({ by })}
    />
  );
}

/** Each file is a label, a URL and a name to save it under. */
export function ExportMenu({ files }: { files: [string, string, string][] }): JSX.Element {
  return (
    <Menu position="bottom-end" shadow="md">
      <Menu.Target>
        <Button size="xs" variant="default">
          Export
        </Button>
      </Menu.Target>
      <Menu.Dropdown>
        {files.map(([label, url, name]) => (
          <Menu.Item key={label} component="a" href={url} download={name}>
            {label}
          </Menu.Item>
        ))}
      </Menu.Dropdown>
    </Menu>
  );
}
