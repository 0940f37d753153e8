import { Anchor, Button, Group, Paper, Stack, Text, Title } from "@mantine/core";
import { type JSX, useState } from "react";
import { apiUrl, serverNow, useApi } from "../api/client";
import type { Round, RoundList, WithTasks } from "../api/types";
import { RangePicker } from "../controls/RangePicker";
import { useZone } from "../lib/hooks";
import { iso, lengthOf, parseTime, wallClock } from "../lib/time";
import { changed, href, update, useSearch } from "../lib/url";
import { Async, Empty } from "../parts/Async";
import { ShowMore } from "../parts/ShowMore";
import { Settings } from "./Settings";
import { instancesText, State } from "./State";
import { Tasks } from "./Tasks";

const PAGE_ROWS = 60;

export function Rounds(): JSX.Element {
  const round = useSearch().get("round");
  if (round) return <Detail route={`rounds/${encodeURIComponent(round)}`} />;
  return (
    <Group gap="xs" align="start" wrap="nowrap">
      <Paper withBorder p="sm" flex={1} miw={0}>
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
  const [from, to] = [
    parseTime(search.get("from"), now) === null ? "1h" : (search.get("from") ?? ""),
    search.get("to") ?? "",
  ];
  const range = { from: parseTime(from, now) ?? now, to: parseTime(to, now) ?? now };
  // The server reads a relative time too, and the list then keeps up by itself.
  const times = { from: lengthOf(from) ? from : iso(range.from), to: to && (lengthOf(to) ? to : iso(range.to)) };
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
      <Async reply={reply}>
        {({ rounds, more }) =>
          rounds.length === 0 ? (
            <Empty title="No rounds in this time">
              <Text size="sm">
                Choose another range. If there are none at all, see that profiling is enabled, and that{" "}
                <Anchor inherit href={href("targets")}>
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
      <Async reply={reply}>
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
            <Tasks route={`rounds/${round}`} tasks={tasks} />
          </Stack>
        )}
      </Async>
    </Paper>
  );
}
