import { Alert, Button, Group, Loader, Stack, Text, Title } from "@mantine/core";
import { useQueryClient } from "@tanstack/react-query";
import { Component, type JSX, type ReactNode, Suspense, useId, useLayoutEffect } from "react";
import { ApiError, type Reply } from "../api/client";
import { Store, useStore } from "../lib/store";

export function Loading({ height = 120, what }: { height?: number; what: string }): JSX.Element {
  return (
    <Group justify="center" h={height} gap="xs" role="status">
      <Loader size="xs" />
      <Text size="sm" c="dimmed">
        Waiting for {what}…
      </Text>
    </Group>
  );
}

/** The failures on the page, in the order in which they came. */
const failures = new Store<{ id: string; message: string }[]>([]);

/** One cause often fails several parts of a page. Only the first says so. */
export function Failure({ error, retry }: { error: Error; retry?: () => void }): JSX.Element | null {
  const [id, { message }] = [useId(), error];
  useLayoutEffect(() => {
    failures.change((all) => [...all, { id, message }]);
    return () => failures.change((all) => all.filter((one) => one.id !== id));
  }, [id, message]);
  if (useStore(failures).find((one) => one.message === message)?.id !== id) return null;
  // Asking again cannot mend the question itself, and the server's message says what can.
  const isFinal = error instanceof ApiError && error.status !== null && error.status < 500;
  return (
    <Alert color="red" p="xs" my={4}>
      <Group justify="space-between" wrap="nowrap" align="start">
        <Text size="sm" className="message">
          {message}
        </Text>
        {retry && !isFinal && (
          <Button size="compact-sm" variant="default" flex="none" onClick={retry}>
            Try again
          </Button>
        )}
      </Group>
    </Alert>
  );
}

export function Empty({ title, children }: { title: string; children?: ReactNode }): JSX.Element {
  return (
    <Stack align="center" gap="xs" p="xl" ta="center" maw={760} mx="auto">
      <Title order={2} size="h4">
        {title}
      </Title>
      {children}
    </Stack>
  );
}

interface Props<T> {
  reply: Reply<T>;
  /** What is waited for, such as "the flame graph". */
  what: string;
  height?: number;
  children: (data: T) => ReactNode;
}

/** An earlier question's answer is faded until this one's comes. If polling fails, the last answer stays. */
export function Async<T>({ reply, what, height, children }: Props<T>): JSX.Element {
  const queries = useQueryClient();
  const retryAll = (): void =>
    void queries.refetchQueries({ type: "active", predicate: ({ state }) => state.status === "error" });
  const failure = reply.error && <Failure error={reply.error} retry={retryAll} />;
  if (reply.data === undefined) return failure || <Loading height={height} what={what} />;
  return (
    <div className="async" aria-busy={reply.isPlaceholderData}>
      {failure}
      {children(reply.data)}
    </div>
  );
}

/** For a part whose code is fetched on demand, and for any bug: the rest of the page stays. */
export class Guard extends Component<{ children: ReactNode }, { error: Error | null }> {
  override state: { error: Error | null } = { error: null };

  static getDerivedStateFromError(error: Error): { error: Error } {
    return { error };
  }

  override render(): ReactNode {
    if (!this.state.error)
      return <Suspense fallback={<Loading what="this part of the page" />}>{this.props.children}</Suspense>;
    const error = new Error(`This part could not be shown: ${this.state.error.message}`);
    return <Failure error={error} retry={() => location.reload()} />;
  }
}
