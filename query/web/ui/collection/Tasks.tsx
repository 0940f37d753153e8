// The profiles of one capture or one round, with the ways to see each.

import { Anchor, Code, Drawer, Group, Progress, Text, TextInput } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import type { JSX } from "react";
import { useState } from "react";
import { apiUrl, send } from "../api/client";
import type { Task, TaskProfile } from "../api/types";
import { equals } from "../lib/selector";
import { amount, counted } from "../lib/units";
import { changed, href, type Params, update, useSearch } from "../lib/url";
import { Async } from "../parts/Async";
import { ShowMore } from "../parts/ShowMore";
import { componentOf, grouped, isFound, State } from "./State";

interface Props {
  /** Such as `captures/ID`. */
  route: string;
  /** The filter that picks its profiles, of whichever type. */
  own: string;
  tasks: Task[];
}

const LONGEST_TEXT = 300_000;
const PAGE_ROWS = 100;
/** Enough to hold its other types too. */
const AROUND_MS = 300_000;

function keyOf({ cluster, service, instance, kind }: Task): string {
  return [cluster, service, instance, kind].join(" ");
}

function fileUrl(route: string, { cluster, service, instance, kind }: Task, more: Params = {}): string {
  return apiUrl(`${route}/file`, {
    service,
    kind,
    select: `{${equals("cluster", cluster)}, ${equals("instance", instance)}}`,
    ...more,
  });
}

function explore(
  own: string,
  { cluster, service, instance }: Task,
  { type, time }: TaskProfile,
  view?: string,
): string {
  const start = Date.parse(time);
  const filter = [...(cluster ? [equals("cluster", cluster)] : []), equals("instance", instance), own];
  return href("explore", { service, type, filter, view, from: start - AROUND_MS, to: start + AROUND_MS });
}

function Result({ own, task }: { own: string; task: Task }): JSX.Element {
  // Each record's main type: a heap has two records.
  const main = task.profiles.filter((one, at) => one.profile_id !== task.profiles[at - 1]?.profile_id);
  return (
    <Group gap="0 10px">
      {task.waiting && (
        <Text inherit c="dimmed">
          {task.waiting}
        </Text>
      )}
      {task.state === "running" && !task.waiting && (
        <Progress value={task.progress * 100} w={120} aria-label={`Progress of ${task.instance} ${task.kind}`} />
      )}
      {main.map((one) => (
        <Anchor
          key={one.profile_id}
          inherit
          c="inherit"
          href={explore(own, task, one)}
          style={{ whiteSpace: "nowrap" }}
        >
          {amount(one.total, one.unit)}{" "}
          <Text span inherit c="dimmed">
            {one.type}
          </Text>
        </Anchor>
      ))}
      {task.error && (
        <Text inherit c={task.state === "failed" ? "var(--bad)" : "dimmed"} className="message">
          {task.error}
        </Text>
      )}
    </Group>
  );
}

function Views({ route, own, task }: { route: string; own: string; task: Task }): JSX.Element | null {
  const [first] = task.profiles;
  if (!first) return null;
  return (
    <Group gap="0 10px" justify="end" style={{ whiteSpace: "nowrap" }}>
      <Anchor inherit href={explore(own, task, first)}>
        Flame graph
      </Anchor>
      <Anchor inherit href={explore(own, task, first, "graph")}>
        Call graph
      </Anchor>
      <Anchor inherit href={changed({ text: keyOf(task) })}>
        Text
      </Anchor>
      <Anchor inherit href={fileUrl(route, task)} download>
        Download
      </Anchor>
    </Group>
  );
}

function TextView({ route, task }: { route: string; task: Task }): JSX.Element {
  const url = fileUrl(route, task, { format: "text" });
  const reply = useQuery({
    queryKey: ["text", url],
    queryFn: async ({ signal }) => (await send(url, { signal })).text(),
  });
  return (
    <Drawer
      opened
      position="right"
      size="75%"
      title={`${task.service} ${task.instance}: ${task.kind}`}
      onClose={() => update({ text: null })}
      closeButtonProps={{ "aria-label": "Close" }}
    >
      <Async reply={reply} what="the text">
        {(text) => (
          <>
            <Text size="sm" mb="xs">
              {text.length > LONGEST_TEXT && "Only its start is shown here. "}
              <Anchor inherit href={url} download={`${task.kind}.txt`}>
                Download the whole text
              </Anchor>
            </Text>
            <Code block>{text.slice(0, LONGEST_TEXT)}</Code>
          </>
        )}
      </Async>
    </Drawer>
  );
}

export function Tasks({ route, own, tasks }: Props): JSX.Element {
  const shown = useSearch().get("text");
  const text = tasks.find((task) => keyOf(task) === shown);
  const [[search, setSearch], [limit, setLimit]] = [useState(""), useState(PAGE_ROWS)];
  const found = tasks.filter((task) => isFound(task, search) || task.state === search.trim());
  return (
    <>
      {tasks.length > PAGE_ROWS && (
        <TextInput
          size="xs"
          w={300}
          aria-label="Search instances"
          placeholder="Search instances, or a state such as failed"
          value={search}
          onChange={(event) => setSearch(event.target.value)}
        />
      )}
      <table className="dense roomy" aria-label="Profiles">
        <thead>
          <tr>
            <th>Instance</th>
            <th>Kind</th>
            <th>State</th>
            <th>Result</th>
            <th className="number">View</th>
          </tr>
        </thead>
        {grouped(found.slice(0, limit), componentOf(tasks)).map(([component, some]) => (
          <tbody key={component}>
            <tr className="heading">
              <th colSpan={5} scope="rowgroup">
                {component}
              </th>
            </tr>
            {some.map((task, at) => (
              <tr key={keyOf(task)} aria-label={`${task.instance} ${task.kind}`}>
                <td className="mono">{task.instance !== some[at - 1]?.instance && task.instance}</td>
                <td>{task.kind}</td>
                <td>
                  <State state={task.state} />
                </td>
                <td>
                  <Result own={own} task={task} />
                </td>
                <td>
                  <Views route={route} own={own} task={task} />
                </td>
              </tr>
            ))}
          </tbody>
        ))}
      </table>
      {found.length > limit && (
        <ShowMore limit={limit} onLimit={setLimit}>
          Show more of {counted(found.length, "profile")}
        </ShowMore>
      )}
      {text && <TextView route={route} task={text} />}
    </>
  );
}
