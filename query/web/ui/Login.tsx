import { Button, PasswordInput, Stack, Text, Title } from "@mantine/core";
import { useMutation, useQueryClient } from "@tanstack/react-query";
import { type JSX, type ReactNode, useState } from "react";
import { apiUrl, call, useApi } from "./api/client";
import type { Standing } from "./api/types";

function Form(): JSX.Element {
  const [[token, setToken], queries] = [useState(""), useQueryClient()];
  const login = useMutation({
    mutationFn: () => call("POST", "login", { token: token.trim() }),
    onSuccess: () => queries.resetQueries(),
  });
  return (
    <main aria-label="Log in">
      <form
        onSubmit={(event) => {
          event.preventDefault();
          login.mutate();
        }}
      >
        <Stack maw={380} mx="auto" mt="20vh" gap="sm">
          <Title order={1} size="h3">
            Flamelake
          </Title>
          <Text size="sm">The read token shows everything. Captures, settings and imports need the admin token.</Text>
          <PasswordInput
            label="Token"
            autoComplete="current-password"
            autoFocus
            value={token}
            error={login.error?.message}
            onChange={(event) => setToken(event.target.value)}
          />
          <Button type="submit" loading={login.isPending}>
            Log in
          </Button>
        </Stack>
      </form>
    </main>
  );
}

/** The URL stays as it is, so a shared link opens after the login. A server that is away is each page's to report. */
export function LoggedIn({ children }: { children: ReactNode }): ReactNode {
  const standing = useApi<Standing>("login");
  if (!standing.isFetched) return null;
  return standing.data?.may_read === false ? <Form /> : children;
}

export function LogOut(): ReactNode {
  const queries = useQueryClient();
  const standing = queries.getQueryData<Standing>(["login", apiUrl("login")]);
  const logout = useMutation({ mutationFn: () => call("DELETE", "login"), onSuccess: () => queries.resetQueries() });
  return (
    standing?.needs_token && (
      <Button size="xs" variant="default" onClick={() => logout.mutate()}>
        Log out
      </Button>
    )
  );
}

/** So that nobody is offered what the server would refuse. */
export function useRights(): Pick<Standing, "may_write" | "may_administer"> {
  const standing = useQueryClient().getQueryData<Standing>(["login", apiUrl("login")]);
  return standing ?? { may_write: true, may_administer: true };
}

export function NeedsToken({ to, token = "admin" }: { to: string; token?: string }): JSX.Element {
  return (
    <Text size="sm" c="dimmed">
      To {to}, log in with the {token} token.
    </Text>
  );
}
