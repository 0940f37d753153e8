// The windows that retention spares.

import { Anchor, Button, Group, Paper, Text, TextInput, Title } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { type JSX, useState } from "react";
import { call, useApi } from "../api/client";
import type { Pin, PinList } from "../api/types";
import type { Selection } from "../explore/selection";
import { NeedsToken, useRights } from "../Login";
import { useZone } from "../lib/hooks";
import { selector } from "../lib/selector";
import { iso, type Span, spanText } from "../lib/time";
import { href } from "../lib/url";
import { Async, Failure } from "../parts/Async";
import { Confirm, type Question } from "../parts/Confirm";

/** The watcher's own pins come and go with its findings. */
const EVIDENCE = "finding-";

const spanOf = ({ from, to }: Pin): Span => ({ from: Date.parse(from), to: Date.parse(to) });

export function Pins({ selection: { service, services, range } }: { selection: Selection }): JSX.Element {
  const [zone, reply] = [useZone(), useApi<PinList>("pins")];
  const { may_administer } = useRights();
  const [note, setNote] = useState("");
  const [question, setQuestion] = useState<Question | null>(null);
  const add = useMutation({
    mutationFn: () =>
      call("POST", "pins", { note, select: selector(service, []), from: iso(range.from), to: iso(range.to) }),
    onSuccess: () => {
      setNote("");
      reply.refetch();
    },
  });
  const remove = useMutation({
    mutationFn: (id: string) => call("DELETE", `pins/${encodeURIComponent(id)}`),
    onSuccess: () => reply.refetch(),
  });
  const ask = (id: string): void =>
    setQuestion({
      title: "Delete this pin?",
      text: "Its profiles that are past the retention are deleted for good.",
      yes: "Delete it",
      run: () => remove.mutate(id),
    });
  const serviceOf = (pin: Pin): string | undefined =>
    services.find((one) => selector(one.service, []) === pin.select)?.service;
  const error = add.error ?? remove.error;
  return (
    <Paper withBorder px="sm" py={8} component="section" aria-label="Pins">
      <form
        onSubmit={(event) => {
          event.preventDefault();
          add.mutate();
        }}
      >
        <Group gap="xs">
          <Title order={2} size="h5">
            Keep the evidence
          </Title>
          {may_administer ? (
            <>
              <TextInput
                size="xs"
                w={360}
                aria-label="Note"
                placeholder="Why it is kept"
                value={note}
                onChange={(event) => setNote(event.target.value)}
              />
              <Button size="xs" type="submit" disabled={!note.trim()} loading={add.isPending}>
                Pin this window
              </Button>
              <Text size="xs" c="dimmed">
                Retention then spares {service || "every service"}, {spanText(range, zone)}.
              </Text>
            </>
          ) : (
            <NeedsToken to="pin a window" />
          )}
        </Group>
      </form>
      {error && <Failure error={error} />}
      <Async reply={reply} what="the pins" height={24}>
        {({ pins }) => (
          <table className="dense roomy">
            <tbody>
              {pins
                .filter((pin) => !pin.id.startsWith(EVIDENCE))
                .toReversed()
                .map((pin) => (
                  <tr key={pin.id}>
                    <td className="message">
                      <Anchor href={href("findings", { service: serviceOf(pin), ...spanOf(pin) })} fz="inherit">
                        {pin.note}
                      </Anchor>
                    </td>
                    <td className="mono message">{pin.select}</td>
                    <td>{spanText(spanOf(pin), zone)}</td>
                    <td className="number">
                      {may_administer && (
                        <Button size="compact-xs" variant="default" onClick={() => ask(pin.id)}>
                          Delete
                        </Button>
                      )}
                    </td>
                  </tr>
                ))}
            </tbody>
          </table>
        )}
      </Async>
      <Confirm question={question} onClose={() => setQuestion(null)} />
    </Paper>
  );
}
