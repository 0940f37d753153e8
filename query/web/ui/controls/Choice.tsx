import { Group, NativeSelect, Select, Text } from "@mantine/core";
import type { JSX } from "react";

interface Props {
  label: string;
  value: string;
  /** Each value with its text. The present value is offered too, even if it is not among them. */
  options: [string, string][];
  onChange: (value: string) => void;
}

/** A longer one can be searched. */
const LONGEST_PLAIN_LIST = 30;

/** A small select with its label beside it. */
export function Choice({ label, value, options, onChange }: Props): JSX.Element {
  const texts = new Map(options);
  texts.set(value, texts.get(value) ?? value);
  const data = [...texts].map(([value, label]) => ({ value, label }));
  return (
    <Group gap={6} wrap="nowrap" flex="none">
      <Text size="xs" c="dimmed" aria-hidden>
        {label}
      </Text>
      {data.length > LONGEST_PLAIN_LIST ? (
        <Select
          size="xs"
          w={200}
          aria-label={label}
          searchable
          limit={100}
          allowDeselect={false}
          nothingFoundMessage="Nothing matches"
          value={value}
          data={data}
          onFocus={(event) => event.target.select()}
          onChange={(chosen) => chosen !== null && onChange(chosen)}
        />
      ) : (
        <NativeSelect
          size="xs"
          maw={220}
          aria-label={label}
          value={value}
          data={data}
          onChange={(event) => onChange(event.target.value)}
        />
      )}
    </Group>
  );
}

export function plain(values: string[]): [string, string][] {
  return values.map((value) => [value, value]);
}
