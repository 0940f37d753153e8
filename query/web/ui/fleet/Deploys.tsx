// The latest deploys, each with its verdict.

import { Text } from "@mantine/core";
import { type JSX, useState } from "react";
import { useApi } from "../api/client";
import type { DeployList } from "../api/types";
import { State } from "../collection/State";
import { useZone } from "../lib/hooks";
import { wallClock } from "../lib/time";
import { Async } from "../parts/Async";
import { Section } from "../parts/Section";
import { ShowMore } from "../parts/ShowMore";
import { EVERY_MS, FIRST_ROWS } from "./KeptFindings";
import { Sentence } from "./Sentence";

export function Deploys(): JSX.Element {
  const [zone, reply] = [useZone(), useApi<DeployList>("deploys", {}, { every: () => EVERY_MS })];
  const [limit, setLimit] = useState(FIRST_ROWS);
  return (
    <Section title="Latest deploys">
      <Async reply={reply} what="the deploys" height={24}>
        {({ deploys }) =>
          deploys.length === 0 ? (
            <Text size="sm" c="dimmed">
              None yet. Each new version or build of a service gets a verdict here.
            </Text>
          ) : (
            <>
              <table className="dense roomy">
                <tbody>
                  {deploys.slice(0, limit).map((one) => (
                    <tr key={one.id}>
                      <td>
                        <State state={one.verdict} />
                      </td>
                      <td className="message wide">
                        <Sentence summary={one.summary} link={one.link} />
                        <Text size="xs" c="dimmed">
                          {wallClock(Date.parse(one.time), zone)}, against {one.previous || "no version"}.
                          {!one.is_final && " It is still being watched."}
                        </Text>
                      </td>
                    </tr>
                  ))}
                </tbody>
              </table>
              {deploys.length > limit && (
                <ShowMore limit={limit} onLimit={setLimit}>
                  Show more of {deploys.length} deploys
                </ShowMore>
              )}
            </>
          )
        }
      </Async>
    </Section>
  );
}
