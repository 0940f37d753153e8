// The pages that show imported files. No IO.

import type { ImportedFile } from "../api/types";
import { ALL_SERVICES } from "../explore/selection";
import { equals, oneOf } from "../lib/selector";
import { href, type Params } from "../lib/url";

/** What a receipt and a stored file both have. */
export type Imported = Pick<ImportedFile, "profile_id" | "service" | "time" | "time_substituted" | "types">;
type Type = Imported["types"][number];

/** Their ids go into a URL. */
const MAX_SHOWN_TOGETHER = 200;
const FAVOURITES = ["cpu", "cycles", "wall", "inuse_space", "mutex_delay", "block_delay"];

/** Of the types that all of them have, the one that says most. */
export function sharedType(files: Imported[]): Type | undefined {
  const isSame = (a: Type, b: Type): boolean => a.type === b.type && a.kind === b.kind && a.unit === b.unit;
  const shared = (files[0]?.types ?? []).filter((one) =>
    files.every(({ types }) => types.some((own) => isSame(own, one))),
  );
  const favourite = FAVOURITES.flatMap((name) => shared.filter((one) => one.type === name))[0];
  return favourite ?? shared.find((one) => one.unit !== "count") ?? shared.at(-1);
}

function scope(files: Imported[]): Params {
  const services = new Set(files.map((file) => file.service));
  const times = files.map((file) => Date.parse(file.time));
  return {
    service: services.size > 1 ? ALL_SERVICES : files[0]?.service,
    type: sharedType(files)?.type,
    from: Math.min(...times) - 60_000,
    to: Math.max(...times) + 60_000,
  };
}

/** One graph of them all, if adding them up has a meaning. */
export function openLink(files: Imported[]): string | null {
  const addsUp = files.length === 1 || (sharedType(files)?.kind === "delta" && files.length <= MAX_SHOWN_TOGETHER);
  const ids = [...new Set(files.map((file) => file.profile_id))];
  return addsUp ? href("explore", { ...scope(files), filter: oneOf("__profile_id__", ids) }) : null;
}

/** None unless they are two, with a type in common. The first is the baseline. */
export function compareLink(files: Imported[]): string | null {
  const [base_filter, filter] = files.map((file) => equals("__profile_id__", file.profile_id));
  return files.length === 2 && sharedType(files) ? href("compare", { ...scope(files), base_filter, filter }) : null;
}

/** The older first, where all have a time of their own. */
export function inOrder<T extends Imported>(files: T[]): T[] {
  const areDated = files.every((file) => !file.time_substituted);
  return areDated ? files.toSorted((a, b) => Date.parse(a.time) - Date.parse(b.time)) : files;
}
