import { Anchor, Button, Group, Paper, Stack, Text, Title } from "@mantine/core";
import { type JSX, useState } from "react";
import { apiUrl, serverNow, useApi } from "../api/client";
import type { Round, RoundList, WithTasks } from "../api/types";
import { RangePicker } from "../controls/RangePicker";
import { useZone } from "../lib/hooks";
import { equals } from "../lib/selector";
import { iso, lengthOf, parseTime, timeProblem, wallClock } from "../lib/time";
import { changed, href, update, useResolvedParams, useSearch } from "../lib/url";
import { Async, Empty } from "../parts/Async";
import { BadLink } from "../parts/BadLink";
import { ShowMore } from "../parts/ShowMore";
import { Settings } from "./Settings";
import { instancesText, State } from "./State";
import { Tasks } from "./Tasks";

const PAGE_ROWS = 60;

export function Rounds(): JSX.Element {
  const search = useSearch();
  const [round, problem] = [search.get("round"), timeProblem(search, serverNow(), useZone())];
  if (problem) return <BadLink problem={problem} />;
  if (round) return <Detail route={`rounds/${encodeURIComponent(round)}`} />;
  return (
    <Group gap="xs" align="start">
      <Paper withBorder p="sm" flex="1 1 560px" miw={0}>
        <List />
      </Paper>
      <Paper withBorder p="sm" w={340} component="section" aria-label="Settings">
        <Title order={2} size="h5" mb="xs">
          Settings
        </Title>
        <Settings />
      </Paper>
    </Group>
  );
}

function List(): JSX.Element {
  const [search, zone, [limit, setLimit]] = [useSearch(), useZone(), useState(PAGE_ROWS)];
  const now = serverNow();
  const [from, to] = [search.get("from") || "1h", search.get("to") ?? ""];
  const range = { from: parseTime(from, now, zone) ?? now, to: parseTime(to, now, zone) ?? now };
  useResolvedParams({ ...range });
  // The server reads a relative time too, and the list then keeps up by itself.
  const forServer = (text: string, time: number): string => {
    const ago = text === "now" ? 0 : lengthOf(text);
    return ago === null ? iso(time) : `now-${Math.round(ago / 1000)}s`;
  };
  const times = { from: forServer(from, range.from), to: to && forServer(to, range.to) };
  const reply = useApi<RoundList>("rounds", { ...times, limit }, { keep: true, every: () => !to && 3000 });
  return (
    <>
      <Group gap="xs" mb={4}>
        <Title order={2} size="h5" flex={1}>
          Rounds
        </Title>
        <RangePicker from={from} to={to} range={range} onChange={update} />
        {!!reply.data?.rounds.length && (
          <Button size="xs" variant="default" component="a" href={apiUrl("rounds/download", times)} download>
            Download this range
          </Button>
        )}
      </Group>
      <Async reply={reply} what="the rounds">
        {({ rounds, more }) =>
          rounds.length === 0 ? (
            <Empty title="No rounds in this time">
              <Text size="sm">
                Choose another range. If there are none at all, see that profiling is enabled, and that{" "}
                <Anchor inherit underline="always" href={href("targets")}>
                  there are targets
                </Anchor>
                .
              </Text>
            </Empty>
          ) : (
            <>
              <table className="dense roomy" aria-label="Rounds">
                <thead>
                  <tr>
                    <th>Started</th>
                    <th>State</th>
                    <th>Instances</th>
                    <th className="number">Failed</th>
                    <th className="number">CPU for</th>
                  </tr>
                </thead>
                <tbody>
                  {rounds.map((one) => (
                    <tr key={one.round}>
                      <td>
                        <Anchor inherit href={changed({ round: one.round })}>
                          {wallClock(one.round * 1000, zone)}
                        </Anchor>
                      </td>
                      <td>
                        <State state={one.state} />
                      </td>
                      <td>{instancesText(one.instances)}</td>
                      <td className="number">{one.tally.failed || ""}</td>
                      <td className="number">{one.duration_seconds !== null && `${one.duration_seconds} s`}</td>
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
    </>
  );
}

function Detail({ route }: { route: string }): JSX.Element {
  const zone = useZone();
  const reply = useApi<WithTasks<Round>>(route, {}, { every: (data) => data?.state === "running" && 2000 });
  return (
    <Paper withBorder p="sm">
      <Anchor size="xs" href={changed({ round: null, text: null })}>
        ‹ All rounds
      </Anchor>
      <Async reply={reply} what="the round">
        {({ round, state, instances, interval_seconds, tasks }) => (
          <Stack gap="xs">
            <Group gap="xs">
              <Title order={2} size="h5">
                Round of {wallClock(round * 1000, zone)}
              </Title>
              <State state={state} />
              <Text size="sm" c="dimmed" flex={1}>
                {instancesText(instances)}, in turns over {interval_seconds} s
              </Text>
              {tasks.some((task) => task.profiles.length > 0) && (
                <Button size="xs" component="a" href={apiUrl(`rounds/${round}/download`)} download>
                  Download all
                </Button>
              )}
            </Group>
            <Tasks route={`rounds/${round}`} own={equals("__round__", String(round))} tasks={tasks} />
          </Stack>
        )}
      </Async>
    </Paper>
  );
}
