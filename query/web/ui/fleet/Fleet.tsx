// The front page: what is wrong, what has shipped, and where the fleet's CPU and memory go.

import { Group, Stack, Text } from "@mantine/core";
import { type JSX, useEffect } from "react";
import { serverNow, useApi } from "../api/client";
import type { Overview, SettingsStatus, Status } from "../api/types";
import { Choice } from "../controls/Choice";
import { useZone } from "../lib/hooks";
import { iso, lengthOf, spanText } from "../lib/time";
import { go, href, update, useResolvedParams, useSearch } from "../lib/url";
import { Async, Loading } from "../parts/Async";
import { FirstProfile } from "../parts/FirstProfile";
import { Section } from "../parts/Section";
import { Notes } from "../parts/SummaryLine";
import { CodeTable } from "./CodeTable";
import { Deploys } from "./Deploys";
import { KeptFindings } from "./KeptFindings";
import { Services } from "./Services";

const WINDOWS: [string, string][] = [
  ["5m", "5 minutes"],
  ["1h", "hour"],
  ["6h", "6 hours"],
  ["1d", "day"],
  ["7d", "7 days"],
  ["30d", "30 days"],
];
const USUAL_WINDOW = "1d";
const DAY_MS = 86_400_000;
/** A window is asked for again once this part of it has passed, within these times. */
const REFRESH_PARTS = 60;
const REFRESH_MS = [5000, 300_000] as const;

/** A young store gets a window that its profiles fill. */
function fittingWindow(age: number): string {
  return age >= DAY_MS ? USUAL_WINDOW : (WINDOWS.find(([name]) => (lengthOf(name) ?? 0) >= age)?.[0] ?? USUAL_WINDOW);
}

function isEmpty(status: Status | undefined): boolean {
  return !status?.profiles && !status?.history_to;
}

export function Fleet(): JSX.Element {
  const status = useApi<Status>("status", {}, { every: (data) => (isEmpty(data) ? 1000 : false) });
  const settings = useApi<SettingsStatus>("settings", {}, { when: !isEmpty(status.data) });
  return (
    <Async reply={status} what="the list of services">
      {(data) =>
        isEmpty(data) ? (
          <FirstProfile />
        ) : (
          <Async reply={settings} what="the list of services">
            {({ usage: { oldest } }) => {
              const isLive = oldest && Date.parse(data.newest ?? "") > serverNow() - DAY_MS;
              if (isLive || location.pathname.endsWith("/fleet")) return <Page oldest={oldest} />;
              return settings.isFetching || status.isFetching ? <Loading what="the list of services" /> : <ToExplore />;
            }}
          </Async>
        )
      }
    </Async>
  );
}

/** A store of files, or of old profiles, has no fleet to show. */
function ToExplore(): null {
  useEffect(() => go(href("explore"), true), []);
  return null;
}

function Page({ oldest }: { oldest: string | null | undefined }): JSX.Element {
  const [search, zone] = [useSearch(), useZone()];
  const from = search.get("from") ?? fittingWindow(oldest ? serverNow() - Date.parse(oldest) : DAY_MS);
  const to = search.get("to");
  const every = Math.min(Math.max((lengthOf(from) ?? 0) / REFRESH_PARTS, REFRESH_MS[0]), REFRESH_MS[1]);
  const reply = useApi<Overview>("overview", { from, to }, { keep: true, every: () => !to && every });
  const span = reply.data && {
    from: Date.parse(reply.data.from),
    to: Math.min(Date.parse(reply.data.to), serverNow()),
  };
  useResolvedParams(span ? { from: iso(span.from), to: iso(span.to) } : {});
  const window = { from, to };
  return (
    <Stack gap="xs">
      <div className="halves">
        <KeptFindings />
        <Deploys />
      </div>
      <Section
        title="Services"
        beside={
          <Group gap="xs">
            <Choice
              label="Last"
              value={from}
              options={WINDOWS}
              onChange={(value) => update({ from: value, to: null })}
            />
            <Text size="xs" c="dimmed">
              {span && `Averages, ${spanText(span, zone)}. A change is from the window before.`}
            </Text>
          </Group>
        }
      >
        <Async reply={reply} what="the services">
          {(overview) => (
            <>
              <Notes notes={overview.notes} />
              <Services overview={overview} window={window} />
            </>
          )}
        </Async>
      </Section>
      {reply.data && reply.data.functions.length > 0 && (
        <div className="halves">
          <CodeTable of="functions" overview={reply.data} window={window} />
          <CodeTable of="libraries" overview={reply.data} window={window} />
        </div>
      )}
    </Stack>
  );
}
