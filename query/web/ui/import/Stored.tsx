// The imports that the store holds, and the deleting of those or any other profiles.

import { Button, Group, Paper, Text, TextInput, Title } from "@mantine/core";
import { useMutation, useQuery, useQueryClient } from "@tanstack/react-query";
import { type JSX, useState } from "react";
import { apiUrl, call, send } from "../api/client";
import type { DeleteReport, DeleteRequest } from "../api/types";
import { useZone } from "../lib/hooks";
import { fromWallClock, iso, spanText, wallClock } from "../lib/time";
import { counted } from "../lib/units";
import { Async, Failure } from "../parts/Async";
import { Confirm, type Question } from "../parts/Confirm";

const LISTED = 100;
const IMPORTS = `SELECT profile_id, service, instance, time, string_agg(type, ', ' ORDER BY type) AS types
  FROM profiles WHERE source = 'import' GROUP BY 1, 2, 3, 4 ORDER BY time DESC, 1 LIMIT ${LISTED}`;

interface StoredImport {
  profile_id: string;
  service: string;
  instance: string;
  time: string;
  types: string;
}

function Doomed({ report }: { report: DeleteReport }): JSX.Element {
  const zone = useZone();
  return (
    <table className="dense roomy" aria-label="What would be deleted">
      <tbody>
        {report.groups.map(({ service, source, profiles, pinned, oldest, newest }) => (
          <tr key={`${source} ${service}`}>
            <td className="message">{service}</td>
            <td>{source}</td>
            <td className="number">
              {counted(profiles, "profile")}
              {pinned > 0 && `, ${pinned} pinned`}
            </td>
            <td>{spanText({ from: Date.parse(oldest), to: Date.parse(newest) }, zone)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function Imports({ version, onDelete }: { version: string; onDelete: (id: string) => void }): JSX.Element {
  const zone = useZone();
  const reply = useQuery({
    queryKey: ["imports", version],
    queryFn: async ({ signal }): Promise<StoredImport[]> =>
      (await send(apiUrl("sql"), { method: "POST", body: IMPORTS, signal })).json(),
  });
  return (
    <Async reply={reply} height={24}>
      {(imports) => (
        <>
          <Title order={2} size="h5">
            {imports.length === LISTED
              ? `The newest ${LISTED} imports`
              : `${counted(imports.length, "import")} in the store`}
          </Title>
          <table className="dense roomy" aria-label="Stored imports">
            <tbody>
              {imports.map(({ profile_id, service, instance, time, types }) => (
                <tr key={profile_id}>
                  <td className="message">{`${service} ${instance}`}</td>
                  <td>{wallClock(Date.parse(time), zone)}</td>
                  <td className="message">{types}</td>
                  <td className="mono">{profile_id}</td>
                  <td className="number">
                    <Button size="compact-xs" variant="default" onClick={() => onDelete(profile_id)}>
                      Delete
                    </Button>
                  </td>
                </tr>
              ))}
            </tbody>
          </table>
        </>
      )}
    </Async>
  );
}

/** `version` changes whenever files have been imported. */
export function Stored({ version }: { version: string }): JSX.Element {
  const [zone, queries] = [useZone(), useQueryClient()];
  const [draft, setDraft] = useState({ select: "", from: "", to: "" });
  const [question, setQuestion] = useState<Question | null>(null);
  const remove = useMutation({
    mutationFn: (request: DeleteRequest) => call<DeleteReport>("POST", "delete", request),
    onSettled: () => {
      // No page may show a cached graph of what is gone.
      queries.removeQueries({ type: "inactive" });
      return queries.invalidateQueries();
    },
  });
  const preview = useMutation({
    mutationFn: (request: DeleteRequest) => call<DeleteReport>("POST", "delete", { ...request, dry_run: true }),
    onMutate: () => remove.reset(),
    onSuccess: (report) => {
      if (report.profiles === 0) return;
      const { select, from, to } = report;
      setQuestion({
        title: `Delete ${counted(report.profiles, "profile")}?`,
        text: "Each goes whole, with all its types and its file. That cannot be undone.",
        details: <Doomed report={report} />,
        yes: "Delete for good",
        // With the times as they were resolved, so that nothing goes that was not shown.
        run: () => remove.mutate({ select, from, to }),
      });
    },
  });
  /** A date is in the page's zone. The server reads anything else, such as `1h`. */
  const timeOf = (text: string): string | null => {
    const time = fromWallClock(text, zone);
    return time === null ? text.trim() || null : iso(time);
  };
  const field = (name: keyof typeof draft, label: string, placeholder: string, width: number): JSX.Element => (
    <TextInput
      size="xs"
      w={width}
      label={label}
      placeholder={placeholder}
      value={draft[name]}
      onChange={(event) => setDraft({ ...draft, [name]: event.target.value })}
    />
  );
  const error = preview.error ?? remove.error;
  const outcome = remove.data
    ? `Deleted ${counted(remove.data.profiles, "profile")}.`
    : preview.data?.profiles === 0 && "No profile matches.";
  return (
    <Paper withBorder p="sm" component="section" aria-label="Delete profiles">
      <form
        onSubmit={(event) => {
          event.preventDefault();
          preview.mutate({ select: draft.select, from: timeOf(draft.from), to: timeOf(draft.to) });
        }}
      >
        <Title order={2} size="h5">
          Delete profiles
        </Title>
        <Group gap="xs" align="end" mb="xs">
          {field("select", "Selector", '{service="api", user="ann"}', 340)}
          {field("from", "From", "The oldest, or 1h", 170)}
          {field("to", "To", "Now", 170)}
          <Button
            size="xs"
            type="submit"
            disabled={!draft.select.trim()}
            loading={preview.isPending || remove.isPending}
          >
            Show what would go
          </Button>
        </Group>
      </form>
      {error && <Failure error={error} />}
      {outcome && (
        <Text size="sm" mb="xs" role="status">
          {outcome}
        </Text>
      )}
      <Imports version={version} onDelete={(id) => preview.mutate({ ids: [id] })} />
      <Confirm question={question} onClose={() => setQuestion(null)} />
    </Paper>
  );
}
