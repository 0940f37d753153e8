import { Button, Checkbox, Group, Progress, SimpleGrid, Stack, Switch, Text, TextInput } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { type JSX, useState } from "react";
import { call, serverNow, useApi } from "../api/client";
import type { SettingsStatus, Settings as Values } from "../api/types";
import { NeedsToken, useRights } from "../Login";
import { amount } from "../lib/units";
import { Async, Failure } from "../parts/Async";
import { Confirm, type Question } from "../parts/Confirm";
import { Notes } from "../parts/SummaryLine";
import { changeOf, type Draft, FIELDS, problemOf } from "./draft";

function loss(change: Partial<Values>, { usage }: SettingsStatus): string | null {
  const { retention_seconds, history_seconds, budget_bytes } = change;
  const isOlder = (time: string | null, seconds?: number): boolean =>
    time !== null && seconds !== undefined && Date.parse(time) < serverNow() - seconds * 1000;
  if (isOlder(usage.history_from, history_seconds)) return "The history that is older than that is deleted at once.";
  if (isOlder(usage.oldest, retention_seconds)) {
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
        {budget_bytes > 0 && ` of ${bytes(budget_bytes)}`}
        {usage.history_bytes > 0 && `, and ${bytes(usage.history_bytes)} of that is history`}.
      </Text>
      {budget_bytes > 0 && <Progress value={(100 * stored_bytes) / budget_bytes} aria-label="Use of the budget" />}
      <Text size="sm">{forecast}</Text>
    </Stack>
  );
}

export function Settings(): JSX.Element {
  const reply = useApi<SettingsStatus>("settings", {}, { every: () => 10_000 });
  const { may_administer } = useRights();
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
    text: "No new rounds are taken, so an incident from now on leaves no profiles. What is stored stays until it expires.",
    yes: "Disable it",
  };

  return (
    <Async reply={reply} what="the settings">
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
              disabled={!may_administer}
              checked={status.enabled}
              onChange={() => saveAfter({ enabled: !status.enabled }, status.enabled ? disabling : null)}
            />
            <SimpleGrid cols={2} spacing="xs">
              {FIELDS.map((field) => (
                <TextInput
                  key={field.name}
                  size="xs"
                  inputMode="decimal"
                  label={field.label}
                  disabled={!may_administer}
                  error={problemOf(field, draft[field.name])}
                  value={draft[field.name] ?? Number((status[field.name] / field.unit).toPrecision(5))}
                  onChange={(event) => setDraft({ ...draft, [field.name]: event.target.value })}
                />
              ))}
            </SimpleGrid>
            <Checkbox
              size="xs"
              label="Profile TiFlash too"
              disabled={!may_administer}
              checked={draft.tiflash ?? status.tiflash}
              onChange={(event) => setDraft({ ...draft, tiflash: event.target.checked })}
            />
            {may_administer ? (
              <Group gap="xs">
                <Button
                  size="xs"
                  type="submit"
                  loading={save.isPending}
                  disabled={
                    Object.keys(draft).length === 0 || FIELDS.some((field) => problemOf(field, draft[field.name]))
                  }
                >
                  Save
                </Button>
                <Text size="xs" c="dimmed">
                  A budget of 0 is no limit.
                </Text>
              </Group>
            ) : (
              <NeedsToken to="change these" />
            )}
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
