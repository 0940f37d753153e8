import { Anchor } from "@mantine/core";
import type { JSX } from "react";
import { shortName } from "../lib/names";
import { serverLink } from "../lib/url";

/** The watcher's summary of something, as a link to its proof. Its functions stand between backticks. */
export function Sentence({ summary, link }: { summary: string; link: string }): JSX.Element {
  const parts = [...summary.matchAll(/`([^`]*)`|[^`]+|`/g)];
  return (
    <Anchor href={serverLink(link)} fz="inherit" c="inherit">
      {parts.map(({ 0: text, 1: name, index }) =>
        name === undefined ? (
          text
        ) : (
          <b key={index} className="mono" title={name}>
            {shortName(name)}
          </b>
        ),
      )}
    </Anchor>
  );
}
