// The controls over a flame graph, which Explore and Compare share.

import { Button, CloseButton, Menu, Popover, Stack, Switch, Text, TextInput } from "@mantine/core";
import { useDebouncedValue, useHotkeys, useViewportSize } from "@mantine/hooks";
import { type JSX, useRef } from "react";
import { useApi } from "../api/client";
import type { Top } from "../api/types";
import { Choice, plain } from "../controls/Choice";
import { labelNames, useLabels } from "../controls/Filters";
import type { Action } from "../flame/FlameCanvas";
import { useSearchPattern } from "../lib/hooks";
import { exactly } from "../lib/selector";
import { amount, percent } from "../lib/units";
import { go, type Params, update, useParam, useSearch } from "../lib/url";
import { NO_ZOOM, type Selection } from "./selection";

const NO_GROUPS = "-";
const FRAME_GROUPS: [string, string][] = [
  ["function", "function"],
  ["package", "package"],
  ["file", "file"],
  ["binary", "binary, where code has no names"],
];

/** A search would fade the function's own callers and callees. */
export const OPENED_FUNCTION: Params = { ...NO_ZOOM, search: null, show: null };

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

/** How frames are told apart, in the graph and the table alike. */
export function useFrames(): { by: string | null; fold_recursion: boolean } {
  const search = useSearch();
  return { by: search.get("group"), fold_recursion: search.has("fold") };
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

export function SearchBox(): JSX.Element {
  const input = useRef<HTMLInputElement>(null);
  const text = useParam("search");
  useHotkeys([["/", () => input.current?.focus()]]);
  const clear = <CloseButton size="sm" aria-label="Clear the search" onClick={() => update({ search: null }, true)} />;
  return (
    <TextInput
      ref={input}
      size="xs"
      w={190}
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
  const { server: pattern, isUnsupported } = useSearchPattern() ?? {};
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
      {isUnsupported && ", as plain text: look-around, flags and back-references are not supported"}
    </Text>
  );
}

export function InvertSwitch(): JSX.Element {
  const inverted = useSearch().has("invert");
  const toggle = (): void => update({ invert: !inverted, ...NO_ZOOM });
  useHotkeys([["i", toggle]]);
  return <Switch size="xs" label="Invert" checked={inverted} onChange={toggle} />;
}

export function FramesMenu(): JSX.Element {
  const [{ by, fold_recursion }, isExpanded] = [useFrames(), useSearch().has("expand")];
  const regroup = (group: string): void => update({ group: group !== "function" && group, function: null, ...NO_ZOOM });
  return (
    <Popover position="bottom-start" shadow="md" trapFocus returnFocus>
      <Popover.Target>
        <Button size="xs" variant={by || fold_recursion ? "light" : "default"}>
          {by ? `Frames by ${by}` : "Frames"}
        </Button>
      </Popover.Target>
      <Popover.Dropdown>
        <Stack gap="xs">
          <Choice label="Group by" value={by ?? "function"} options={FRAME_GROUPS} onChange={regroup} />
          <Switch
            size="xs"
            label="Fold recursion"
            checked={fold_recursion}
            onChange={() => update({ fold: !fold_recursion, ...NO_ZOOM })}
          />
          <Switch
            size="xs"
            label="Collapse chains of frames"
            checked={!isExpanded}
            onChange={() => update({ expand: !isExpanded })}
          />
        </Stack>
      </Popover.Dropdown>
    </Popover>
  );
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

/** A label, a URL, and a name to save it under. */
export type ExportFile = [string, string, string];
export type Zooms = Record<keyof typeof NO_ZOOM, string>;

function ExportItems({ files }: { files: (zooms: Zooms) => ExportFile[] }): JSX.Element[] {
  const zooms = { zoom: useParam("zoom"), callers: useParam("callers"), callees: useParam("callees") };
  return files(zooms).map(([label, url, name]) => (
    <Menu.Item key={label} component="a" href={url} download={name}>
      {label}
    </Menu.Item>
  ));
}

export function ExportMenu({ files }: { files: (zooms: Zooms) => ExportFile[] }): JSX.Element {
  return (
    <Menu position="bottom-end" shadow="md">
      <Menu.Target>
        <Button size="xs" variant="default">
          Export
        </Button>
      </Menu.Target>
      <Menu.Dropdown>
        <ExportItems files={files} />
      </Menu.Dropdown>
    </Menu>
  );
}
