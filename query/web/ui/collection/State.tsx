import { Badge } from "@mantine/core";
import type { JSX } from "react";
import type { FindingState, GroupState, Health, Labels, TargetId, TaskState, Verdict } from "../api/types";
import { counted } from "../lib/units";

type Name = GroupState | TaskState | Health | FindingState | Verdict;

const COLORS: Partial<Record<Name, string>> = {
  running: "blue",
  pending: "blue",
  finished: "teal",
  up: "teal",
  finished_with_errors: "yellow",
  unknown: "yellow",
  failed: "red",
  failing: "red",
  down: "red",
  open: "red",
  regressed: "red",
  resolved: "teal",
  improved: "teal",
  waiting: "blue",
};

export function State({ state }: { state: Name }): JSX.Element {
  return (
    <Badge variant="light" radius="sm" tt="none" color={COLORS[state] ?? "gray"} className="state">
      {state.replaceAll("_", " ")}
    </Badge>
  );
}

const SERVICES_NAMED = 6;

export function instancesText(instances: Record<string, number>): string {
  const services = Object.entries(instances);
  if (services.length <= SERVICES_NAMED) return services.map(([service, count]) => `${count} ${service}`).join(", ");
  const total = services.reduce((sum, [, count]) => sum + count, 0);
  return `${counted(total, "instance")} of ${counted(services.length, "service")}`;
}

/** Whether a search's text is in a target's names or labels. */
export function isFound(one: TargetId & { labels: Labels }, text: string): boolean {
  return [one.service, one.instance, ...Object.values(one.labels)]
    .join(" ")
    .toLowerCase()
    .includes(text.trim().toLowerCase());
}

/** In the order of first appearance. */
export function grouped<T>(items: T[], key: (item: T) => string): [string, T[]][] {
  return [...Map.groupBy(items, key)];
}

/** A service's name, with its cluster where there are several. */
export function componentOf(all: { cluster: string }[]): (one: { cluster: string; service: string }) => string {
  const several = new Set(all.map((one) => one.cluster)).size > 1;
  return ({ cluster, service }) => (several && cluster ? `${service} (cluster ${cluster})` : service);
}
