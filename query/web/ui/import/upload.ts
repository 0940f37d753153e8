// Sends files, waits until they can be queried, and finds the URL that shows them.

import { apiUrl, send } from "../api/client";
import type { ImportReport, Receipt, Top } from "../api/types";
import { ALL_SERVICES } from "../explore/selection";
import { oneOf, selector } from "../lib/selector";
import { href } from "../lib/url";

export interface Names {
  service: string;
  instance: string;
}

const MAX_FILE_BYTES = 64 << 20;
/** Their ids go into a URL. */
const MAX_SHOWN_TOGETHER = 100;
const PATIENCE_MS = 45_000;
const FAVOURITES = ["cpu", "cycles", "wall", "inuse_space", "mutex_delay", "block_delay"];

export async function upload(file: File, names: Names): Promise<ImportReport> {
  // The server would close the connection, and the browser then hides its reason.
  if (file.size > MAX_FILE_BYTES) throw new Error("It is too large: the limit is 64 MiB");
  const body = await file.arrayBuffer().catch(() => {
    throw new Error("It cannot be read. If it is a folder, drop the files in it");
  });
  return (await send(apiUrl("import", { ...names, name: file.name }), { method: "POST", body })).json();
}

/** Those of the type that says most, merged where that has a meaning. */
export async function landing(receipts: Receipt[]): Promise<string> {
  const all = receipts.flatMap((receipt) => receipt.types);
  const main = FAVOURITES.flatMap((name) => all.filter((one) => one.type === name))[0] ?? all.at(-1);
  const alike = receipts.filter(({ types }) =>
    types.some(({ type, kind, unit }) => type === main?.type && kind === main.kind && unit === main.unit),
  );
  const shown = alike.slice(0, main?.kind === "delta" ? MAX_SHOWN_TOGETHER : 1);
  const ids = [...new Set(shown.map((receipt) => receipt.profile_id))];
  const services = [...new Set(shown.map((receipt) => receipt.service))];
  const filter = oneOf("__profile_id__", ids);
  const url = apiUrl("top", { type: main?.type, select: selector("", [oneOf("service", services), filter]), limit: 1 });

  for (
    const deadline = Date.now() + PATIENCE_MS;
    Date.now() < deadline;
    await new Promise((wake) => setTimeout(wake, 400))
  ) {
    // Until they are stored, even their type may be unknown.
    const top: Top | null = await send(url).then(
      (response) => response.json(),
      () => null,
    );
    if (top?.summary.profiles !== ids.length) continue;
    const [from, to] = [Date.parse(top.summary.oldest ?? "") - 60_000, Date.parse(top.summary.newest ?? "") + 60_000];
    return href("explore", {
      service: services.length > 1 ? ALL_SERVICES : services[0],
      type: main?.type,
      filter,
      from,
      to,
    });
  }
  throw new Error("The files were accepted, but are not stored yet. Targets shows whether an ingester is keeping up.");
}
