import { Group, Stack, Text, Title } from "@mantine/core";
import type { JSX } from "react";
import { type Reply, useApi } from "../api/client";
import type { AnyFlameGraph, Top } from "../api/types";
import type { Action } from "../flame/FlameCanvas";
import { FlameGraph } from "../flame/FlameGraph";
import { amount, percent } from "../lib/units";
import type { Params } from "../lib/url";
import { Source } from "./Source";

interface Props {
  name: string;
  params: Params;
  /** Of the whole selection. */
  top: Reply<Top>;
  actions: Action[];
  height: number;
}

/** One function, wherever it is called: who calls it, what it calls, and its lines. */
export function FunctionView({ name, params, top, actions, height }: Props): JSX.Element {
  const row = top.isPlaceholderData ? undefined : top.data?.rows.find((one) => one.function === name);
  const unit = top.data?.summary.unit ?? "";
  const graph = { route: "flamegraph", actions, maxHeight: Math.max(240, height / 2 - 40) } as const;
  const [callers, callees] = [
    { ...params, root: name, invert: true },
    { ...params, root: name },
  ];
  const above = useApi<AnyFlameGraph>("flamegraph", callers, { keep: true });
  const below = useApi<AnyFlameGraph>("flamegraph", callees, { keep: true });
  const heading = (text: string): JSX.Element => (
    <Title order={3} size="h6" mt={6}>
      {text}
    </Title>
  );
  return (
    <Stack gap={2} mt={6}>
      <Title order={2} size="h5" ff="monospace" className="message">
        {name}
      </Title>
      {row ? (
        <Group gap="md" data-testid="function-cost">
          <Text size="sm">
            Total <b>{amount(row.total, unit)}</b> ({percent(row.total_share)})
          </Text>
          <Text size="sm">
            Self <b>{amount(row.self, unit)}</b> ({percent(row.self_share)})
          </Text>
        </Group>
      ) : (
        <Text size="sm" c="dimmed">
          {top.isFetching ? "…" : "It is not in this selection. Choose another from the table."}
        </Text>
      )}
      {heading("Callers")}
      <FlameGraph {...graph} label="Callers" params={callers} whole={above} zoomParam="callers" upward />
      {heading("Callees")}
      <FlameGraph {...graph} label="Callees" params={callees} whole={below} zoomParam="callees" />
      {heading("Lines")}
      <Source name={name} params={params} />
    </Stack>
  );
}
