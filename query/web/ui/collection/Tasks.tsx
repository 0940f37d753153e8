// The profiles of one capture or one round, with the ways to see each.

import { Anchor, Code, Drawer, Group, Progress, Text } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import type { JSX } from "react";
import { apiUrl, send } from "../api/client";
import type { Task, TaskProfile } from "../api/types";
import { equals } from "../lib/selector";
import { amount } from "../lib/units";
import { changed, href, type Params, update, useSearch } from "../lib/url";
import { Async } from "../parts/Async";
import { componentOf, grouped, State } from "./State";

interface Props {
  /** Such as `captures/ID`. */
  route: string;
  tasks: Task[];
}

const LONGEST_TEXT = 300_000;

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

function explore({ service, instance }: Task, { profile_id, type, time }: TaskProfile, view?: string): string {
  const start = Date.parse(time);
  const filter = [equals("instance", instance), equals("__profile_id__", profile_id)];
  return href("explore", { service, type, filter, view, from: start - 60_000, to: start + 60_000 });
}

function Result({ task }: { task: Task }): JSX.Element {
  // Each record's main type: a heap has two records.
  const main = task.profiles.filter((one, at) => one.profile_id !== task.profiles[at - 1]?.profile_id);
  return (
    <Group gap="0 10px">
      {task.state === "running" && (
        <Progress value={task.progress * 100} w={120} aria-label={`Progress of ${task.instance} ${task.kind}`} />
      )}
      {main.map((one) => (
        <Anchor key={one.profile_id} inherit c="inherit" href={explore(task, one)} style={{ whiteSpace: "nowrap" }}>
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

function Views({ route, task }: { route: string; task: Task }): JSX.Element | null {
  const [first] = task.profiles;
  if (!first) return null;
  return (
    <Group gap={10} wrap="nowrap" justify="end" style={{ whiteSpace: "nowrap" }}>
      <Anchor inherit href={explore(task, first)}>
        Flame graph
      </Anchor>
      <Anchor inherit href={explore(task, first, "graph")}>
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
      <Async reply={reply}>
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

export function Tasks({ route, tasks }: Props): JSX.Element {
  const shown = useSearch().get("text");
  const text = tasks.find((task) => keyOf(task) === shown);
  return (
    <>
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
        {grouped(tasks, componentOf(tasks)).map(([component, own]) => (
          <tbody key={component}>
            <tr className="heading">
              <th colSpan={5} scope="rowgroup">
                {component}
              </th>
            </tr>
            {own.map((task, at) => (
              <tr key={keyOf(task)} aria-label={`${task.instance} ${task.kind}`}>
                <td className="mono">{task.instance !== own[at - 1]?.instance && task.instance}</td>
                <td>{task.kind}</td>
                <td>
                  <State state={task.state} />
                </td>
                <td>
                  <Result task={task} />
                </td>
                <td>
                  <Views route={route} task={task} />
                </td>
              </tr>
            ))}
          </tbody>
        ))}
      </table>
      {text && <TextView route={route} task={text} />}
    </>
  );
}
