import { Button } from "@mantine/core";
import type { JSX, ReactNode } from "react";

interface Props {
  limit: number;
  onLimit: (limit: number) => void;
  children: ReactNode;
}

/** Under a table that was cut short. */
export function ShowMore({ limit, onLimit, children }: Props): JSX.Element {
  return (
    <Button variant="subtle" size="xs" fullWidth onClick={() => onLimit(limit * 4)}>
      {children}
    </Button>
  );
}
