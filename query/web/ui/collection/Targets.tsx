import { Alert, Anchor, Code, Group, Paper, SimpleGrid, Stack, Switch, Text, TextInput } from "@mantine/core";
import type { JSX, ReactNode } from "react";
import { useState } from "react";
import { useApi } from "../api/client";
import type { Status, Target, TargetList, Time } from "../api/types";
import { useNow, useZone } from "../lib/hooks";
import { equals } from "../lib/selector";
import { lengthText, wallClock } from "../lib/time";
import { counted } from "../lib/units";
import { href, update, useParam } from "../lib/url";
import { Async, Empty } from "../parts/Async";
import { ShowMore } from "../parts/ShowMore";
import { componentOf, grouped, isFound, State } from "./State";

const PAGE_ROWS = 60;

const hasTrouble = ({ health, pushes }: Target): boolean => !pushes && ["failing", "down", "unknown"].includes(health);

function Ago({ time }: { time: Time | null }): ReactNode {
  const [now, zone] = [useNow(), useZone()];
  return (
    time && (
      <time dateTime={time} title={wallClock(Date.parse(time), zone)}>
        {lengthText(now - Date.parse(time))} ago
      </time>
    )
  );
}

function Figure({ title, value, children }: { title: string; value: string; children: ReactNode }): JSX.Element {
  return (
    <Paper withBorder px="sm" py={8} role="group" aria-label={title}>
      <Text size="xs" c="dimmed">
        {title}
      </Text>
      <Text fw={700} size="lg">
        {value}
      </Text>
      <Text size="xs" c="dimmed">
        {children}
      </Text>
    </Paper>
  );
}

function Overview({ list: { targets, agents, last_batch } }: { list: TargetList }): JSX.Element {
  const status = useApi<Status>("status").data;
  const byHealth = grouped(targets, (one) => one.health).map(([health, own]) => `${own.length} ${health}`);
  const silent = agents.filter((one) => one.silent).length;
  const troubles = [
    ...agents.flatMap(({ agent, problems }) =>
      problems.map(({ source, message }) => `${source}: ${message} (agent ${agent})`),
    ),
    ...agents
      .filter((one) => one.silent)
      .map(({ agent }) => `The agent ${agent} has fallen silent: it is down, or no ingester is storing what it sends.`),
    ...(status?.gaps.length
      ? ["The bus dropped profiles before they were stored. flamelake status lists the gaps."]
      : []),
    ...(status?.set_aside_records
      ? [`${counted(status.set_aside_records, "record")} could not be decoded, and were set aside.`]
      : []),
  ];
  return (
    <>
      <SimpleGrid cols={3} spacing="xs">
        <Figure title="Targets" value={String(targets.length)}>
          {byHealth.join(", ")}
        </Figure>
        <Figure title="Agents" value={String(agents.length)}>
          {silent > 0
            ? `${silent} silent`
            : agents
                .map((one) => one.agent)
                .slice(0, 3)
                .join(", ")}
        </Figure>
        <Figure title="Ingestion lag" value={last_batch ? lengthText(last_batch.lag_seconds * 1000) : "–"}>
          {last_batch ? (
            <>
              in the last batch, stored <Ago time={last_batch.stored} />
            </>
          ) : (
            "Nothing has come over the bus yet"
          )}
        </Figure>
      </SimpleGrid>
      {troubles.map((text) => (
        <Alert key={text} color="yellow" p="xs" className="message">
          {text}
        </Alert>
      ))}
    </>
  );
}

function Row({ target }: { target: Target }): JSX.Element {
  const { service, instance, labels, health, reason, last_error, last_success, last_restart, url, pushes } = target;
  const shown = Object.entries(labels).filter(([name]) => name !== "cluster");
  return (
    <tr>
      <td className="mono">
        <Anchor
          inherit
          title={pushes ? "It pushes its profiles" : `Profiled at ${url}`}
          href={href("explore", { service, filter: equals("instance", instance) })}
        >
          {instance}
        </Anchor>
      </td>
      <td>
        <State state={health} />
        {pushes && (
          <Text span inherit c="dimmed">
            {" "}
            pushes
          </Text>
        )}
      </td>
      <td className="message">{shown.map(([name, value]) => `${name}=${value}`).join(" ")}</td>
      <td className="number">
        <Ago time={last_success} />
      </td>
      <td className="message">
        {health !== "failing" && reason && <div>{reason}</div>}
        {last_error && health !== "down" && (
          <Text inherit c={health === "failing" ? "var(--bad)" : "dimmed"}>
            <Ago time={last_error.time} />, {last_error.kind}: {last_error.message}
          </Text>
        )}
        {last_restart && (
          <Text inherit c="dimmed">
            Restarted <Ago time={last_restart} />
          </Text>
        )}
      </td>
    </tr>
  );
}

export function Targets(): JSX.Element {
  const reply = useApi<TargetList>("targets", {}, { every: () => 3000 });
  const [text, onlyTrouble, [limit, setLimit]] = [useParam("search"), useParam("trouble") !== "", useState(PAGE_ROWS)];
  const found = (reply.data?.targets ?? []).filter((one) => (!onlyTrouble || hasTrouble(one)) && isFound(one, text));
  // Those in trouble are never among the ones that are left out.
  const shown =
    found.length > limit
      ? found.toSorted((a, b) => Number(hasTrouble(b)) - Number(hasTrouble(a))).slice(0, limit)
      : found;
  return (
    <Async reply={reply} what="the targets">
      {(list) => (
        <Stack gap="xs">
          <Overview list={list} />
          <Paper withBorder p="sm">
            {list.targets.length === 0 ? (
              <Empty title="No agent has reported a target">
                <Text size="sm">
                  Nothing has pushed in the last hour either. To scrape a program, start with one of:
                </Text>
                <Code block ta="left">
                  {"flamelake serve --pd 10.0.0.1:2379\nflamelake serve --target api=http://127.0.0.1:6060"}
                </Code>
              </Empty>
            ) : (
              <>
                <Group mb={4}>
                  <TextInput
                    size="xs"
                    w={260}
                    aria-label="Search targets"
                    placeholder="Search targets"
                    value={text}
                    onChange={(event) => update({ search: event.target.value }, true)}
                  />
                  <Switch
                    size="xs"
                    label="Only those in trouble"
                    checked={onlyTrouble}
                    onChange={() => update({ trouble: !onlyTrouble })}
                  />
                </Group>
                <table className="dense roomy" aria-label="Targets">
                  <thead>
                    <tr>
                      <th>Instance</th>
                      <th>Health</th>
                      <th>Labels</th>
                      <th className="number">Last success</th>
                      <th style={{ width: "45%" }}>Last error, or reason</th>
                    </tr>
                  </thead>
                  {grouped(shown, componentOf(list.targets)).map(([component, own]) => (
                    <tbody key={component}>
                      <tr className="heading">
                        <th colSpan={5} scope="rowgroup">
                          {component}
                        </th>
                      </tr>
                      {own.map((one) => (
                        <Row key={one.cluster + one.instance} target={one} />
                      ))}
                    </tbody>
                  ))}
                </table>
                {found.length > limit && (
                  <ShowMore limit={limit} onLimit={setLimit}>
                    Show more of {counted(found.length, "target")}
                  </ShowMore>
                )}
                {found.length === 0 && (
                  <Text size="sm" c="dimmed" p="sm">
                    No target matches.
                  </Text>
                )}
              </>
            )}
          </Paper>
        </Stack>
      )}
    </Async>
  );
}
