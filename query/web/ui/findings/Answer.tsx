// One question's verdict and its ranked findings.

import { Anchor, Text } from "@mantine/core";
import type { JSX, ReactNode } from "react";
import { useApi } from "../api/client";
import type { Finding, Findings } from "../api/types";
import { useZone } from "../lib/hooks";
import { shortName } from "../lib/names";
import { wallClock } from "../lib/time";
import { amount, change, percent } from "../lib/units";
import { type Params, serverLink } from "../lib/url";
import { Async } from "../parts/Async";
import { Section } from "../parts/Section";
import { Notes } from "../parts/SummaryLine";

const FRAMES_SHOWN = 4;

function Row({ finding }: { finding: Finding }): JSX.Element {
  const zone = useZone();
  const { change_unit, unit, stack, time } = finding;
  const path = (stack.length > FRAMES_SHOWN ? ["…"] : []).concat(stack.slice(-FRAMES_SHOWN).map(shortName)).join(" › ");
  return (
    <tr>
      <td className="message">
        <Anchor
          href={serverLink(finding.link)}
          title={finding.function ?? undefined}
          ff="monospace"
          fz="inherit"
          fw={600}
        >
          {finding.function === null ? "The total" : shortName(finding.function)}
        </Anchor>
        {finding.scope === "self" && " (its own code)"}
        {finding.instance && ` on ${finding.instance}`}
        {time && `, since ${wallClock(Date.parse(time), zone)}`}
        <Text size="xs" c="dimmed" title={stack.join("\n")}>
          {[finding.note, path].filter(Boolean).join("\n")}
        </Text>
      </td>
      <td className="number">
        <b>{change(finding.change, change_unit)}</b>
      </td>
      <td className="number">
        {change(finding.low, change_unit)} to {change(finding.high, change_unit)}
      </td>
      <td className="number">{percent(finding.share)}</td>
      <td className="number">
        {amount(finding.base, unit)} → {amount(finding.now, unit)}
      </td>
    </tr>
  );
}

interface Props {
  title: string;
  route: string;
  params: Params;
  /** False asks nothing. */
  when?: boolean;
  /** Beside the title. */
  children?: ReactNode;
}

export function Answer({ title, route, params, when = true, children }: Props): JSX.Element {
  const reply = useApi<Findings>(route, params, { when });
  return (
    <Section title={title} beside={children}>
      {when && (
        <Async reply={reply} what="the analysis" height={24}>
          {({ verdict, outcome, findings, summary }) => (
            <>
              <Text size="sm" c={outcome === "found" ? undefined : "dimmed"}>
                {verdict}
              </Text>
              {route === "changes" && <Notes notes={summary.notes} />}
              {findings.length > 0 && (
                <table className="dense roomy findings">
                  <thead>
                    <tr>
                      <th>Function, which opens its flame graph</th>
                      <th className="number">Change</th>
                      <th className="number">Confidence interval</th>
                      <th className="number">Of total</th>
                      <th className="number">{route === "outliers" ? "Peers → this one" : "From → to"}</th>
                    </tr>
                  </thead>
                  <tbody>
                    {findings.map((finding) => (
                      <Row key={finding.link + finding.scope} finding={finding} />
                    ))}
                  </tbody>
                </table>
              )}
            </>
          )}
        </Async>
      )}
    </Section>
  );
}
