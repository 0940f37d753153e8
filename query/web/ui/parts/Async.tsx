import { Alert, Button, Group, Loader, Stack, Text, Title } from "@mantine/core";
import { Component, type JSX, type ReactNode, Suspense } from "react";
import { ApiError, type Reply } from "../api/client";

export function Loading({ height = 120 }: { height?: number }): JSX.Element {
  return (
    <Group justify="center" h={height} gap="xs" role="status">
      <Loader size="xs" />
      <Text size="sm" c="dimmed">
        Loading…
      </Text>
    </Group>
  );
}

export function Failure({ error, retry }: { error: Error; retry?: () => void }): JSX.Element {
  // Asking again cannot mend the question itself, and the server's message says what can.
  const isFinal = error instanceof ApiError && error.status !== null && error.status < 500;
  return (
    <Alert color="red" p="xs" my={4}>
      <Group justify="space-between" wrap="nowrap" align="start">
        <Text size="sm" className="message">
          {error.message}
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
  height?: number;
  children: (data: T) => ReactNode;
}

/** An earlier question's answer is faded until this one's comes. If polling fails, the last answer stays. */
export function Async<T>({ reply, height, children }: Props<T>): JSX.Element {
  const failure = reply.error && <Failure error={reply.error} retry={() => reply.refetch()} />;
  if (reply.data === undefined) return failure || <Loading height={height} />;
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
    if (!this.state.error) return <Suspense fallback={<Loading />}>{this.props.children}</Suspense>;
    const error = new Error(`This part could not be shown: ${this.state.error.message}`);
    return <Failure error={error} retry={() => location.reload()} />;
  }
}
