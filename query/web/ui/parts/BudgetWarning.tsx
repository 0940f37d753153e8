import { Alert, Anchor, Text } from "@mantine/core";
import type { JSX } from "react";
import { useApi } from "../api/client";
import type { Status } from "../api/types";
import { href } from "../lib/url";

/** On every page, since missing history misleads on any of them. */
export function BudgetWarning(): JSX.Element | null {
  const warnings = useApi<Status>("status", {}, { every: () => 30_000 }).data?.warnings ?? [];
  if (warnings.length === 0) return null;
  return (
    <Alert color="yellow" p="xs" mb="xs" aria-label="Budget">
      <Text size="sm">
        {warnings.join(" ")}{" "}
        <Anchor href={href("rounds")} inherit underline="always">
          Change the budget
        </Anchor>
      </Text>
    </Alert>
  );
}
