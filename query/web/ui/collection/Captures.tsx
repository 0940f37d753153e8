import { Anchor, Button, Group, Paper, Progress, Stack, Text, Title } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { type JSX, useState } from "react";
import { apiUrl, call, useApi } from "../api/client";
import type { Capture, CaptureList, WithTasks } from "../api/types";
import { NeedsToken, useRights } from "../Login";
import { useZone } from "../lib/hooks";
import { equals } from "../lib/selector";
import { wallClock } from "../lib/time";
import { amount } from "../lib/units";
import { go, href, useSearch } from "../lib/url";
import { Async, Failure } from "../parts/Async";
import { Confirm, type Question } from "../parts/Confirm";
import { ShowMore } from "../parts/ShowMore";
import { CaptureForm } from "./CaptureForm";
import { instancesText, State } from "./State";
import { Tasks } from "./Tasks";

const PAGE_ROWS = 25;

export function Captures(): JSX.Element {
  const [id, { may_administer }] = [useSearch().get("id"), useRights()];
  if (id) return <Detail key={id} route={`captures/${encodeURIComponent(id)}`} />;
  return (
    <Stack gap="xs">
      <Paper withBorder p="sm">
        <Title order={2} size="h5" mb="xs">
          Profile now
        </Title>
        {may_administer ? <CaptureForm /> : <NeedsToken to="start a capture" />}
      </Paper>
      <Paper withBorder p="sm">
        <Title order={2} size="h5" mb={4}>
          History
        </Title>
        <History />
      </Paper>
    </Stack>
  );
}

function History(): JSX.Element {
  const [zone, [limit, setLimit]] = [useZone(), useState(PAGE_ROWS)];
  const reply = useApi<CaptureList>(
    "captures",
    { limit },
    { keep: true, every: (data) => (data?.captures.some((one) => one.state === "running") ? 1000 : 10_000) },
  );
  return (
    <Async reply={reply} what="the captures">
      {({ captures, more }) =>
        captures.length === 0 ? (
          <Text size="sm" c="dimmed">
            Nothing has been captured yet. What you capture stays here until you delete it.
          </Text>
        ) : (
          <>
            <table className="dense roomy" aria-label="Captures">
              <thead>
                <tr>
                  <th>Started</th>
                  <th>State</th>
                  <th>Instances</th>
                  <th>Kinds</th>
                  <th className="number">Duration</th>
                  <th className="number">Size</th>
                </tr>
              </thead>
              <tbody>
                {captures.map((one) => (
                  <tr key={one.id}>
                    <td>
                      <Anchor inherit href={href("captures", { id: one.id })}>
                        {wallClock(Date.parse(one.requested), zone)}
                      </Anchor>
                    </td>
                    <td>
                      <State state={one.state} />
                    </td>
                    <td>{instancesText(one.instances)}</td>
                    <td>{one.kinds.join(", ")}</td>
                    <td className="number">{one.duration_seconds} s</td>
                    <td className="number">{amount(one.stored_bytes, "bytes")}</td>
                  </tr>
                ))}
              </tbody>
            </table>
            {more && (
              <ShowMore limit={limit} onLimit={setLimit}>
                Show older ones
              </ShowMore>
            )}
          </>
        )
      }
    </Async>
  );
}

function Detail({ route }: { route: string }): JSX.Element {
  const [zone, [question, setQuestion]] = [useZone(), useState<Question | null>(null)];
  const reply = useApi<WithTasks<Capture>>(route, {}, { every: (data) => data?.state === "running" && 700 });
  const cancel = useMutation({ mutationFn: () => call("POST", `${route}/cancel`), onSuccess: () => reply.refetch() });
  const remove = useMutation({ mutationFn: () => call("DELETE", route), onSuccess: () => go(href("captures"), true) });
  const askToDelete = (): void =>
    setQuestion({
      title: "Delete this capture?",
      text: "Its profiles and files are deleted for good.",
      yes: "Delete it",
      run: remove.mutate,
    });
  const { may_administer } = useRights();
  const error = cancel.error ?? remove.error;
  return (
    <Paper withBorder p="sm">
      <Anchor size="xs" href={href("captures")}>
        ‹ All captures
      </Anchor>
      <Async reply={reply} what="the capture">
        {({ id, requested, state, duration_seconds, instances, progress, tasks }) => (
          <Stack gap="xs">
            <Group gap="xs">
              <Title order={2} size="h5">
                Capture of {wallClock(Date.parse(requested), zone)}
              </Title>
              <span role="status">
                <State state={state} />
              </span>
              <Text size="sm" c="dimmed" flex={1}>
                {instancesText(instances)}, for {duration_seconds} s
              </Text>
              {may_administer && state === "running" && (
                <Button size="xs" variant="default" loading={cancel.isPending} onClick={() => cancel.mutate()}>
                  Cancel
                </Button>
              )}
              {may_administer && (
                <Button size="xs" variant="default" loading={remove.isPending} onClick={askToDelete}>
                  Delete
                </Button>
              )}
              {state !== "running" && tasks.some((task) => task.profiles.length > 0) && (
                <Button size="xs" component="a" href={apiUrl(`${route}/download`)} download>
                  Download all
                </Button>
              )}
            </Group>
            {state === "running" && (
              <div>
                <Progress value={progress * 100} aria-label="Progress of the capture" transitionDuration={700} />
                <Text size="xs" c="dimmed" mt={2}>
                  It goes on if you leave this page.
                </Text>
              </div>
            )}
            {error && <Failure error={error} />}
            <Tasks route={route} own={equals("__capture_id__", id)} tasks={tasks} />
          </Stack>
        )}
      </Async>
      <Confirm question={question} onClose={() => setQuestion(null)} />
    </Paper>
  );
}
