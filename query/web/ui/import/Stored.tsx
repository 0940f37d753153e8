// The imports that the store holds, and the deleting of those or any other profiles.

import { Button, Group, Paper, Text, TextInput, Title } from "@mantine/core";
import { useMutation, useQueryClient } from "@tanstack/react-query";
import { type JSX, useState } from "react";
import { call } from "../api/client";
import type { DeleteReport, DeleteRequest } from "../api/types";
import { useRights } from "../Login";
import { useZone } from "../lib/hooks";
import { fromWallClock, iso, spanText } from "../lib/time";
import { counted } from "../lib/units";
import { Failure } from "../parts/Async";
import { Confirm, type Question } from "../parts/Confirm";
import { Files } from "./Files";

/** Empty if nothing goes. */
function lossText({ profiles, history }: DeleteReport): string {
  const hours = history.reduce((sum, own) => sum + own.hours, 0);
  const parts = [profiles > 0 && counted(profiles, "profile"), hours > 0 && `history in ${counted(hours, "hour")}`];
  return parts.filter(Boolean).join(" and ");
}

function keptText({ history }: DeleteReport): string {
  const hours = history.reduce((sum, own) => sum + own.mixed_hours, 0);
  if (hours === 0) return "";
  return ` History keeps it in ${counted(hours, "hour")}, added up with other profiles. To delete those sums, select the whole service, and whole days.`;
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

export function Stored(): JSX.Element {
  const { may_administer } = useRights();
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
      if (!lossText(report)) return;
      const { select, from, to } = report;
      setQuestion({
        title: `Delete ${lossText(report)}?`,
        text: `Each goes whole, with all its types and its file. That cannot be undone.${keptText(report)}`,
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
    ? `Deleted ${lossText(remove.data) || "nothing"}.${keptText(remove.data)}`
    : preview.data && !lossText(preview.data) && `No profile matches.${keptText(preview.data)}`;
  if (!may_administer) return <Files />;
  return (
    <>
      {error && <Failure error={error} />}
      {outcome && (
        <Text size="sm" role="status">
          {outcome}
        </Text>
      )}
      <Files onDelete={(id) => preview.mutate({ ids: [id] })} />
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
        <Confirm question={question} onClose={() => setQuestion(null)} />
      </Paper>
    </>
  );
}
