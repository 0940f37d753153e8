import { Button, Group, Popover, SimpleGrid, Stack, TextInput } from "@mantine/core";
import { type JSX, useState } from "react";
import { useZone } from "../lib/hooks";
import { fromWallClock, lengthOf, PRESETS, type Span, spanText, wallClock } from "../lib/time";

interface Props {
  /** As in the URL. */
  from: string;
  to: string;
  range: Span;
  /** Everything that is stored, if that is known. */
  all?: Span;
  onChange: (range: { from: string | number; to: number | null }) => void;
}

function Exact({ range, onChange }: { range: Span; onChange: (span: Span) => void }): JSX.Element {
  const zone = useZone();
  const [texts, setTexts] = useState({ from: wallClock(range.from, zone), to: wallClock(range.to, zone) });
  const [from, to] = [fromWallClock(texts.from, zone), fromWallClock(texts.to, zone)];
  const problem = (time: number | null): string | null =>
    time === null ? "Give a real date, like 2026-12-25 03:00" : null;
  const backwards = from !== null && to !== null && from >= to ? "It must be after the start" : null;
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        if (from !== null && to !== null && !backwards) onChange({ from, to });
      }}
    >
      <Stack gap="xs">
        <TextInput
          size="xs"
          label="From"
          description={zone}
          value={texts.from}
          error={problem(from)}
          onChange={(event) => setTexts({ ...texts, from: event.target.value })}
        />
        <TextInput
          size="xs"
          label="To"
          value={texts.to}
          error={problem(to) ?? backwards}
          onChange={(event) => setTexts({ ...texts, to: event.target.value })}
        />
        <Button size="xs" type="submit">
          Apply
        </Button>
      </Stack>
    </form>
  );
}

export function RangePicker({ from, to, range, all, onChange }: Props): JSX.Element {
  const [opened, setOpened] = useState(false);
  const zone = useZone();
  const choose: Props["onChange"] = (chosen) => {
    setOpened(false);
    onChange(chosen);
  };
  const length = range.to - range.from;
  const shift = (by: number): void => onChange({ from: range.from + by, to: range.to + by });
  const text = lengthOf(from) !== null && !to ? `Last ${from.replace(/^(now)?-/, "")}` : spanText(range, zone);
  return (
    <Group gap={2} wrap="nowrap" flex="none">
      <Button
        size="xs"
        px={8}
        variant="default"
        aria-label="Earlier"
        title="Earlier"
        onClick={() => shift(-Math.ceil(length / 2))}
      >
        ‹
      </Button>
      <Popover opened={opened} onChange={setOpened} position="bottom-end" shadow="md" trapFocus returnFocus>
        <Popover.Target>
          <Button size="xs" variant="default" aria-label={`Time range: ${text}`} onClick={() => setOpened(!opened)}>
            {text}
          </Button>
        </Popover.Target>
        <Popover.Dropdown>
          <Group align="start">
            <SimpleGrid cols={2} spacing={4}>
              {PRESETS.map((preset) => (
                <Button
                  key={preset}
                  size="xs"
                  variant={preset === from && !to ? "light" : "default"}
                  onClick={() => choose({ from: preset, to: null })}
                >
                  Last {preset}
                </Button>
              ))}
              {all && (
                <Button
                  size="xs"
                  variant="default"
                  onClick={() => choose({ from: all.from - 60_000, to: all.to + 60_000 })}
                >
                  All data
                </Button>
              )}
            </SimpleGrid>
            <Exact range={range} onChange={choose} />
          </Group>
        </Popover.Dropdown>
      </Popover>
      <Button
        size="xs"
        px={8}
        variant="default"
        aria-label="Later"
        title="Later"
        disabled={!to}
        onClick={() => shift(Math.ceil(length / 2))}
      >
        ›
      </Button>
    </Group>
  );
}

/** A window's times, which can be typed as well as dragged out. */
export function WindowPicker(props: {
  label: string;
  text: string;
  span: Span;
  onChange: (span: Span) => void;
}): JSX.Element {
  const { label, text, span, onChange } = props;
  const [opened, setOpened] = useState(false);
  const choose = (chosen: Span): void => {
    setOpened(false);
    onChange(chosen);
  };
  return (
    <Popover opened={opened} onChange={setOpened} position="bottom-end" shadow="md" trapFocus returnFocus>
      <Popover.Target>
        <Button
          size="compact-xs"
          variant="subtle"
          fw={400}
          aria-label={`${label}: ${text}`}
          onClick={() => setOpened(!opened)}
        >
          {text}
        </Button>
      </Popover.Target>
      <Popover.Dropdown>
        <Exact range={span} onChange={choose} />
      </Popover.Dropdown>
    </Popover>
  );
}
