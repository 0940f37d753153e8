import { Group, Stack, Text, Title } from "@mantine/core";
import type { JSX } from "react";
import { type Reply, useApi } from "../api/client";
import type { AnyFlameGraph, Top } from "../api/types";
import type { Action } from "../flame/FlameCanvas";
import { FlameGraph } from "../flame/FlameGraph";
import { amount, percent } from "../lib/units";
import type { Params } from "../lib/url";
import { Async } from "../parts/Async";
import { barStyle } from "../parts/FunctionTable";
import { Scroll } from "../parts/Scroll";

interface Props {
  name: string;
  params: Params;
  /** Of the whole selection. */
  top: Reply<Top>;
  actions: Action[];
  height: number;
}

function Lines({ name, params }: Pick<Props, "name" | "params">): JSX.Element {
  const reply = useApi<Top>("top", { ...params, by: "line", function: name, sort: "total" }, { keep: true });
  return (
    <Async reply={reply} what="its lines" height={60}>
      {({ rows, summary }) => {
        const largest = Math.max(...rows.map((row) => Math.abs(row.total)));
        if (rows.every((row) => row.line === null))
          return (
            <Text size="sm" c="dimmed">
              These profiles have no line numbers for it.
            </Text>
          );
        return (
          <Scroll label="Its lines" maxHeight={220}>
            <table className="dense fixed" aria-label="Lines">
              <thead>
                <tr>
                  <th>Line</th>
                  <th className="number" style={{ width: 110 }}>
                    Self
                  </th>
                  <th className="number" style={{ width: 110 }}>
                    Total
                  </th>
                </tr>
              </thead>
              <tbody>
                {rows.map(({ file, line, self, total }) => (
                  <tr key={`${file}:${line}`}>
                    <td className="name" title={file ?? undefined}>
                      <span>{`${file?.split("/").slice(-3).join("/") ?? "?"}:${line ?? "?"}`}</span>
                    </td>
                    <td className="number" style={barStyle([self / largest, "var(--bar)"])}>
                      {amount(self, summary.unit)}
                    </td>
                    <td className="number" style={barStyle([total / largest, "var(--bar)"])}>
                      {amount(total, summary.unit)}
                    </td>
                  </tr>
                ))}
              </tbody>
            </table>
          </Scroll>
        );
      }}
    </Async>
  );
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
      <Lines name={name} params={params} />
    </Stack>
  );
}
