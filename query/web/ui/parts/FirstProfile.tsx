import { Anchor, Code, Text } from "@mantine/core";
import type { JSX } from "react";
import { href } from "../lib/url";
import { Empty } from "./Async";

export function FirstProfile(): JSX.Element {
  return (
    <Empty title="Waiting for the first profile">
      <Text size="sm">
        This page opens by itself once there is one.{" "}
        <Anchor href={href("targets")} inherit underline="always">
          Targets
        </Anchor>{" "}
        shows what is being profiled. To see something now, drop a pprof file anywhere on this page.
      </Text>
      <Code block>{"flamelake serve --pd 10.0.0.1:2379\nflamelake serve --target api=http://127.0.0.1:6060"}</Code>
    </Empty>
  );
}
