import { Group, Paper, Title } from "@mantine/core";
import type { JSX, ReactNode } from "react";

export function Section({
  title,
  beside,
  children,
}: {
  title: string;
  beside?: ReactNode;
  children: ReactNode;
}): JSX.Element {
  return (
    <Paper withBorder px="sm" py={8} component="section" aria-label={title}>
      <Group gap="xs" mb={2}>
        <Title order={2} size="h5">
          {title}
        </Title>
        {beside}
      </Group>
      {children}
    </Paper>
  );
}
