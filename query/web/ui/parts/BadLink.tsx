import { Alert, Button, Group, Text } from "@mantine/core";
import type { JSX } from "react";
import { TIME_PARAMS } from "../lib/time";
import { update } from "../lib/url";

/** In place of the page, since a guess at what was meant would show another time's figures. */
export function BadLink({ problem }: { problem: string }): JSX.Element {
  const times = [...TIME_PARAMS.flat(), "tz", "as_of"].map((name) => [name, null]);
  return (
    <Alert color="red" p="xs">
      <Group justify="space-between">
        <Text size="sm" className="message">
          {problem}
        </Text>
        <Button size="compact-sm" variant="default" onClick={() => update(Object.fromEntries(times))}>
          Show the newest data instead
        </Button>
      </Group>
    </Alert>
  );
}
