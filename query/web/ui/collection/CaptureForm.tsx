import {
  Anchor,
  Button,
  Checkbox,
  Chip,
  Group,
  Input,
  SegmentedControl,
  SimpleGrid,
  Stack,
  Text,
  TextInput,
} from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { type JSX, useRef, useState } from "react";
import { call, useApi } from "../api/client";
import type { Capture, Target, TargetList } from "../api/types";
import { oneOf } from "../lib/selector";
import { counted } from "../lib/units";
import { go, href } from "../lib/url";
import { Async, Empty, Failure } from "../parts/Async";
import { Confirm, type Question } from "../parts/Confirm";
import { ShowMore } from "../parts/ShowMore";
import { componentOf, grouped, isFound, State } from "./State";

const KINDS = ["cpu", "heap", "mutex", "goroutine", "block", "off_cpu"];
const DURATIONS = ["5", "10", "30", "60", "120"].map((value) => ({ value, label: `${value} s` }));
const PAGE_TARGETS = 30;
const DUMP_WARNING =
  "A full goroutine dump stops every goroutine while it is written. With thousands of connections, that has paused TiDB for 100 ms and more.";

const keyOf = ({ cluster, service, instance }: Target): string => `${cluster} ${service} ${instance}`;

function Form({ all }: { all: Target[] }): JSX.Element {
  // Only what the search finds is profiled.
  const [[search, setSearch], [limit, setLimit]] = [useState(""), useState(PAGE_TARGETS)];
  const targets = all.filter((one) => isFound(one, search));
  const isStarting = useRef(false);
  const [choices, setChoices] = useState<Record<string, boolean>>({});
  const [kinds, setKinds] = useState(KINDS.slice(0, 4));
  const [seconds, setSeconds] = useState("30");
  const [wantsDump, setWantsDump] = useState(false);
  const [question, setQuestion] = useState<Question | null>(null);
  // Profiling TiFlash is a choice of its own, as on the schedule.
  const isChosen = (one: Target): boolean =>
    choices[keyOf(one)] ?? (one.health !== "down" && one.service !== "tiflash");
  const choose = (some: Target[], to: boolean): void =>
    setChoices({ ...choices, ...Object.fromEntries(some.map((one) => [keyOf(one), to])) });
  const [chosen, dump] = [targets.filter(isChosen), wantsDump && kinds.includes("goroutine")];
  const distinct = (field: "cluster" | "service" | "instance"): string[] => [
    ...new Set(chosen.map((one) => one[field])),
  ];

  const start = useMutation({
    mutationFn: () =>
      call<Capture>("POST", "captures", {
        services: distinct("service"),
        instances: distinct("instance"),
        select: oneOf("cluster", distinct("cluster")),
        kinds,
        duration_seconds: Number(seconds),
        goroutine_dump: dump,
        confirm: dump,
      }),
    onSuccess: ({ id }) => go(href("captures", { id })),
    onError: () => {
      isStarting.current = false;
    },
  });
  // A second click can come before the button is drawn as busy.
  const run = (): void => {
    if (!isStarting.current) start.mutate();
    isStarting.current = true;
  };
  const submit = (): void =>
    dump ? setQuestion({ title: "Stop the world?", text: DUMP_WARNING, yes: "Take the dump", run }) : run();
  const components = grouped(targets, componentOf(all));
  const listed = new Set(targets.slice(0, limit));

  return (
    <Stack gap="sm">
      {all.length > PAGE_TARGETS && (
        <TextInput
          size="xs"
          w={300}
          aria-label="Search targets"
          placeholder="Profile only the targets that match"
          value={search}
          onChange={(event) => setSearch(event.target.value)}
        />
      )}
      <SimpleGrid cols={{ base: 2, lg: 4, xl: 5 }} spacing="sm">
        {components
          .filter(([, own]) => own.some((one) => listed.has(one)))
          .map(([component, own]) => (
            <Stack key={component} gap={6} role="group" aria-label={component}>
              <Checkbox
                size="xs"
                fw={700}
                label={`${component} (${own.length})`}
                checked={own.every(isChosen)}
                indeterminate={own.some(isChosen) && !own.every(isChosen)}
                onChange={(event) => choose(own, event.target.checked)}
              />
              <Stack gap={6} pl="md" mah={150} style={{ overflowY: "auto" }}>
                {own
                  .filter((one) => listed.has(one))
                  .map((one) => (
                    <Group key={keyOf(one)} gap={6} wrap="nowrap">
                      <Checkbox
                        size="xs"
                        label={one.instance}
                        checked={isChosen(one)}
                        onChange={(event) => choose([one], event.target.checked)}
                      />
                      {one.labels.role === "leader" && (
                        <Text size="xs" c="dimmed">
                          leader
                        </Text>
                      )}
                      {["down", "failing"].includes(one.health) && <State state={one.health} />}
                    </Group>
                  ))}
              </Stack>
            </Stack>
          ))}
      </SimpleGrid>
      {targets.length > limit && (
        <ShowMore limit={limit} onLimit={setLimit}>
          Show more of {counted(targets.length, "target")}
        </ShowMore>
      )}
      <Group align="end" gap="lg">
        <Input.Wrapper label="Kinds" labelElement="div" size="xs" role="group" aria-label="Kinds">
          <Chip.Group multiple value={kinds} onChange={setKinds}>
            <Group gap={4} h={30}>
              {KINDS.map((kind) => (
                <Chip key={kind} value={kind} size="xs" variant="light">
                  {kind}
                </Chip>
              ))}
            </Group>
          </Chip.Group>
        </Input.Wrapper>
        <Input.Wrapper label="Duration" labelElement="div" size="xs">
          <div>
            <SegmentedControl size="xs" aria-label="Duration" data={DURATIONS} value={seconds} onChange={setSeconds} />
          </div>
        </Input.Wrapper>
        <Checkbox
          size="xs"
          mb={7}
          label="Each goroutine's state and wait"
          disabled={!kinds.includes("goroutine")}
          checked={dump}
          onChange={(event) => setWantsDump(event.target.checked)}
        />
        <Button
          size="xs"
          ml="auto"
          loading={start.isPending}
          disabled={chosen.length === 0 || kinds.length === 0}
          onClick={submit}
        >
          Profile {counted(chosen.length, "instance")}
        </Button>
      </Group>
      {start.error && <Failure error={start.error} />}
      <Confirm question={question} onClose={() => setQuestion(null)} />
    </Stack>
  );
}

export function CaptureForm(): JSX.Element {
  const reply = useApi<TargetList>("targets", {}, { every: () => 5000 });
  return (
    <Async reply={reply} what="the targets">
      {({ targets }) => {
        const known = targets.filter((one) => !one.pushes && one.health !== "unknown");
        if (known.length > 0) return <Form all={known} />;
        return (
          <Empty title="There is nothing to profile yet">
            <Text size="sm">
              No running agent has reported a target.{" "}
              <Anchor inherit underline="always" href={href("targets")}>
                Targets
              </Anchor>{" "}
              shows why.
            </Text>
          </Empty>
        );
      }}
    </Async>
  );
}
