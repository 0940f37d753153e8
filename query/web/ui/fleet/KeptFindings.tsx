// What the watcher has found.

import { Button, Switch, Text } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { type JSX, useState } from "react";
import { call, useApi } from "../api/client";
import type { FindingList, FindingStatus } from "../api/types";
import { State } from "../collection/State";
import { useRights } from "../Login";
import { useZone } from "../lib/hooks";
import { wallClock } from "../lib/time";
import { Async, Failure } from "../parts/Async";
import { Section } from "../parts/Section";
import { ShowMore } from "../parts/ShowMore";
import { Sentence } from "./Sentence";

export const EVERY_MS = 5000;
export const FIRST_ROWS = 6;

function history({ first_seen, last_seen, resolved, pinned }: FindingStatus, zone: string): string {
  const [first, last, end] = [first_seen, last_seen, resolved].map((time) => time && wallClock(Date.parse(time), zone));
  return `First seen ${first}, last seen ${last}${end ? `, resolved ${end}` : ""}.${pinned ? " Its evidence is pinned." : ""}`;
}

export function KeptFindings(): JSX.Element {
  const [zone, { may_administer }] = [useZone(), useRights()];
  const reply = useApi<FindingList>("findings", {}, { every: () => EVERY_MS });
  const [showsAll, setShowsAll] = useState(false);
  const [limit, setLimit] = useState(FIRST_ROWS);
  const mute = useMutation({
    mutationFn: ({ id, muted }: FindingStatus) =>
      call(muted ? "DELETE" : "POST", `findings/${encodeURIComponent(id)}/mute`),
    onSuccess: () => reply.refetch(),
  });
  const all = reply.data?.findings ?? [];
  const closed = all.filter((one) => one.state !== "open").length;
  const shown = all.filter((one) => showsAll || one.state === "open");
  const toggle = (
    <Switch
      size="xs"
      label={`Show ${closed} muted or resolved`}
      checked={showsAll}
      onChange={(event) => setShowsAll(event.target.checked)}
    />
  );
  return (
    <Section title="Open findings" beside={closed > 0 && toggle}>
      {mute.error && <Failure error={mute.error} />}
      <Async reply={reply} what="the findings" height={24}>
        {() =>
          shown.length === 0 ? (
            <Text size="sm" c="dimmed">
              None. The watcher lists regressions, leaks and odd instances here.
            </Text>
          ) : (
            <table className="dense roomy">
              <tbody>
                {shown.slice(0, limit).map((one) => (
                  <tr key={one.id}>
                    <td>
                      <State state={one.state} />
                    </td>
                    <td className="message wide">
                      <Sentence summary={one.summary} link={one.link} />
                      <Text size="xs" c="dimmed">
                        {history(one, zone)}
                      </Text>
                    </td>
                    <td className="number">
                      {may_administer && (
                        <Button size="compact-xs" variant="default" onClick={() => mute.mutate(one)}>
                          {one.muted ? "Unmute" : "Mute"}
                        </Button>
                      )}
                    </td>
                  </tr>
                ))}
              </tbody>
            </table>
          )
        }
      </Async>
      {shown.length > limit && (
        <ShowMore limit={limit} onLimit={setLimit}>
          Show more of {shown.length} findings
        </ShowMore>
      )}
    </Section>
  );
}
