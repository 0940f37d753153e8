import { Text } from "@mantine/core";
import type { JSX } from "react";
import type { Summary } from "../api/types";
import { amount, counted } from "../lib/units";

const LEVELS = ["inuse_space", "inuse_objects", "goroutines"];

function meaning({ kind, type, profiles, instances }: Summary): string {
  if (kind === "cumulative") return " since process start";
  if (kind === "gauge") return (instances > 1 ? " in all" : "") + (profiles > instances ? ", on average" : "");
  return LEVELS.includes(type) ? " of change" : "";
}

/** What the values in a selection's graph and table are. */
export function figuresText({ kind, profiles, instances }: Summary): string {
  const level = profiles > instances ? "Levels, on average over the window," : "Levels";
  const nature = kind === "gauge" ? level : kind === "cumulative" ? "Totals since process start" : "Totals";
  return `${nature} of ${counted(instances, "instance")}${instances > 1 ? " together" : ""}`;
}

/** What a selection holds, in the command line's words. */
export function SummaryLine({ summary }: { summary: Summary }): JSX.Element {
  const { total, unit, rate, rate_unit, rate_seconds, rate_per_instance, profiles, instances } = summary;
  if (total === null)
    return (
      <Text size="sm" c="dimmed">
        No profiles
      </Text>
    );
  const whole = amount(total, unit) + meaning(summary);
  const headline = rate === null ? whole : amount(rate, rate_unit) + (instances > 1 ? " in all" : "");
  const level = summary.kind === "gauge" ? amount(total / summary.mean_instances, unit) : null;
  const each = rate_per_instance === null ? level : amount(rate_per_instance, rate_unit);
  const used = rate === null ? "" : `${whole} in ${amount((rate_seconds ?? 0) * 1e9, "nanoseconds")} · `;
  return (
    <Text size="sm" c="dimmed" data-testid="summary">
      {rate !== null ? "Rate" : summary.kind === "gauge" ? "Level" : "Total"}{" "}
      <Text span fw={700} c="var(--mantine-color-text)" mr={8}>
        {headline}
      </Text>
      {instances > 1 && each && `${each} per instance · `}
      {used}
      {counted(profiles, "profile")} of {counted(instances, "instance")}
    </Text>
  );
}

export function Notes({ notes }: { notes: string[] }): JSX.Element | null {
  if (notes.length === 0) return null;
  return (
    <ul className="notes" aria-label="Notes">
      {[...new Set(notes)].map((note) => (
        <li key={note}>{note}</li>
      ))}
    </ul>
  );
}
