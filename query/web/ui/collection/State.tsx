import { Badge } from "@mantine/core";
import type { JSX } from "react";
import type { GroupState, Health, TaskState } from "../api/types";

type Name = GroupState | TaskState | Health;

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
};

export function State({ state }: { state: Name }): JSX.Element {
  return (
    <Badge variant="light" radius="sm" tt="none" color={COLORS[state] ?? "gray"} className="state">
      {state.replaceAll("_", " ")}
    </Badge>
  );
}

export function instancesText(instances: Record<string, number>): string {
  return Object.entries(instances)
    .map(([service, count]) => `${count} ${service}`)
    .join(", ");
}

/** In the order of first appearance. */
export function grouped<T>(items: T[], key: (item: T) => string): [string, T[]][] {
  return [...Map.groupBy(items, key)];
}

/** A service's name, with its cluster where there are several. */
export function componentOf(all: { cluster: string }[]): (one: { cluster: string; service: string }) => string {
  const several = new Set(all.map((one) => one.cluster)).size > 1;
  return ({ cluster, service }) => (several && cluster ? `${service} in ${cluster}` : service);
}
