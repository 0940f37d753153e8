// Sends files, and waits until they can be queried.

import { apiUrl, get, send } from "../api/client";
import type { ImportList, ImportReport } from "../api/types";

export interface Names {
  service: string;
  instance: string;
}

const MAX_FILE_BYTES = 64 << 20;
const IDS_PER_REQUEST = 100;
const PATIENCE_MS = 45_000;

export async function upload(file: File, names: Names): Promise<ImportReport> {
  // The server would close the connection, and the browser then hides its reason.
  if (file.size > MAX_FILE_BYTES) throw new Error("It is too large: the limit is 64 MiB");
  const body = await file.arrayBuffer().catch(() => {
    throw new Error("It cannot be read. If it is a folder, drop the files in it");
  });
  return (await send(apiUrl("import", { ...names, name: file.name }), { method: "POST", body })).json();
}

/** With the roles apart, a file is accepted a few seconds before it is stored. */
export async function untilStored(all: string[]): Promise<void> {
  const [ids, deadline] = [[...new Set(all)], Date.now() + PATIENCE_MS];
  while (ids.length > 0) {
    const id = ids.slice(0, IDS_PER_REQUEST);
    const { count } = await get<ImportList>("imports", { id, limit: 0 });
    if (count === id.length) ids.splice(0, id.length);
    else if (Date.now() < deadline) await new Promise((wake) => setTimeout(wake, 400));
    else
      throw new Error(
        "The files were accepted, but are not stored yet. Targets shows whether an ingester is keeping up.",
      );
  }
}
