import { Button, Checkbox, Group, NumberInput, Progress, SimpleGrid, Stack, Switch, Text } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { type JSX, useState } from "react";
import { call, serverNow, useApi } from "../api/client";
import type { SettingsStatus, Settings as Values } from "../api/types";
import { amount } from "../lib/units";
import { Async, Failure } from "../parts/Async";
import { Confirm, type Question } from "../parts/Confirm";
import { Notes } from "../parts/SummaryLine";

/** Each with its label, and what one of the label's unit is in the setting's. */
const NUMBERS = [
  ["interval_seconds", "Interval (s)", 1],
  ["duration_seconds", "CPU duration (s)", 1],
  ["retention_seconds", "Retention (days)", 86_400],
  ["budget_bytes", "Budget (GiB)", 2 ** 30],
] as const;

type Draft = Partial<Record<(typeof NUMBERS)[number][0], number | string>> & { tiflash?: boolean };

/** Only what was edited, so that a rounded figure or a colleague's change is not written back. */
function changeOf(draft: Draft): Partial<Values> {
  const numbers = NUMBERS.filter(([name]) => name in draft).map(([name, , unit]) => [
    name,
    Math.round(Number(draft[name]) * unit),
  ]);
  return { ...Object.fromEntries(numbers), tiflash: draft.tiflash };
}

function loss({ retention_seconds, budget_bytes }: Partial<Values>, { usage }: SettingsStatus): string | null {
  if (retention_seconds && usage.oldest && Date.parse(usage.oldest) < serverNow() - retention_seconds * 1000) {
    return "The profiles that are older than the new retention are deleted at once.";
  }
  // The server's shares. It refuses a budget that is too small for what it never deletes.
  if (!budget_bytes || usage.kept_bytes > budget_bytes * 0.65) return null;
  return usage.stored_bytes - usage.kept_bytes > budget_bytes * 0.9 - Math.max(usage.kept_bytes, budget_bytes * 0.1)
    ? "The oldest scheduled and pushed profiles are deleted at once, to fit the new budget. Captures, imports and pinned windows stay."
    : null;
}

function Usage({ status: { usage, budget_bytes, retention_seconds } }: { status: SettingsStatus }): JSX.Element {
  const bytes = (count: number): string => amount(count, "bytes");
  const { stored_bytes, bytes_per_day } = usage;
  const forecast =
    bytes_per_day === null
      ? "Its growth is not known yet. That takes one whole hour of profiles."
      : `It grows by ${bytes(bytes_per_day)} a day, so the retention needs ${bytes((bytes_per_day * retention_seconds) / 86_400)}.`;
  return (
    <Stack gap={4}>
      <Text size="sm">
        The store holds <b>{bytes(stored_bytes)}</b>
        {budget_bytes > 0 && ` of ${bytes(budget_bytes)}`}.
      </Text>
      {budget_bytes > 0 && <Progress value={(100 * stored_bytes) / budget_bytes} aria-label="Use of the budget" />}
      <Text size="sm">{forecast}</Text>
    </Stack>
  );
}

export function Settings(): JSX.Element {
  const reply = useApi<SettingsStatus>("settings", {}, { every: () => 10_000 });
  const [draft, setDraft] = useState<Draft>({});
  const [question, setQuestion] = useState<Question | null>(null);
  const save = useMutation({
    mutationFn: (change: Partial<Values>) => call("PATCH", "settings", change),
    onSuccess: async (_, change) => {
      await reply.refetch();
      if (!("enabled" in change)) setDraft({});
    },
  });
  const saveAfter = (change: Partial<Values>, asked: Omit<Question, "run"> | null): void =>
    asked ? setQuestion({ ...asked, run: () => save.mutate(change) }) : save.mutate(change);
  const disabling = {
    title: "Disable continuous profiling?",
    text: "No new rounds are taken, so an incident from now on leaves no profiles. The history stays until it expires.",
    yes: "Disable it",
  };

  return (
    <Async reply={reply}>
      {(status) => (
        <form
          onSubmit={(event) => {
            event.preventDefault();
            const text = loss(changeOf(draft), status);
            saveAfter(changeOf(draft), text ? { title: "Delete profiles?", text, yes: "Save and delete" } : null);
          }}
        >
          <Stack gap="sm">
            <Switch
              label="Profile continuously"
              checked={status.enabled}
              onChange={() => saveAfter({ enabled: !status.enabled }, status.enabled ? disabling : null)}
            />
            <SimpleGrid cols={2} spacing="xs">
              {NUMBERS.map(([name, label, unit]) => (
                <NumberInput
                  key={name}
                  size="xs"
                  label={label}
                  min={0}
                  hideControls
                  allowNegative={false}
                  allowDecimal={unit > 1}
                  value={draft[name] ?? Number((status[name] / unit).toPrecision(5))}
                  onChange={(value) => setDraft({ ...draft, [name]: value })}
                />
              ))}
            </SimpleGrid>
            <Checkbox
              size="xs"
              label="Profile TiFlash too"
              checked={draft.tiflash ?? status.tiflash}
              onChange={(event) => setDraft({ ...draft, tiflash: event.target.checked })}
            />
            <Group gap="xs">
              <Button
                size="xs"
                type="submit"
                loading={save.isPending}
                disabled={Object.keys(draft).length === 0 || Object.values(draft).includes("")}
              >
                Save
              </Button>
              <Text size="xs" c="dimmed">
                A budget of 0 is no limit.
              </Text>
            </Group>
            {save.error && <Failure error={save.error} />}
            <Usage status={status} />
            <Notes notes={status.notes} />
          </Stack>
          <Confirm question={question} onClose={() => setQuestion(null)} />
        </form>
      )}
    </Async>
  );
}
