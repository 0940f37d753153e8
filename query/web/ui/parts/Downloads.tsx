// Downloads go through the page, since a browser says nothing useful when a plain link fails.

import { Notification, Stack } from "@mantine/core";
import type { JSX } from "react";
import { send } from "../api/client";
import { saveBlob } from "../lib/hooks";
import { Store, useStore } from "../lib/store";

/** By URL. Without an error, it is still on its way. */
const downloads = new Store<{ url: string; error?: string }[]>([]);

function forget(url: string): void {
  downloads.change((all) => all.filter((one) => one.url !== url));
}

/** Without a `name`, the server's is used. */
export async function download(url: string, name: string): Promise<void> {
  forget(url);
  downloads.change((all) => [...all, { url }]);
  try {
    const response = await send(url);
    const given = /filename="([^"]+)"/.exec(response.headers.get("content-disposition") ?? "")?.[1];
    saveBlob(await response.blob(), name || given || "download");
    forget(url);
  } catch (error) {
    downloads.change((all) => all.map((one) => (one.url === url ? { url, error: (error as Error).message } : one)));
  }
}

export function Downloads(): JSX.Element {
  return (
    <Stack gap="xs" pos="fixed" right={16} bottom={16} w={380} style={{ zIndex: 450 }}>
      {useStore(downloads).map(({ url, error }) => (
        <Notification
          key={url}
          withBorder
          role={error ? "alert" : "status"}
          color={error ? "red" : undefined}
          loading={!error}
          title={error ? "The download failed" : "Waiting for the download…"}
          closeButtonProps={{ "aria-label": "Close" }}
          onClose={() => forget(url)}
        >
          {error}
        </Notification>
      ))}
    </Stack>
  );
}
