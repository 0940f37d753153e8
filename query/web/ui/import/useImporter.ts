// Takes the files that are dropped on any page.

import { useWindowEvent } from "@mantine/hooks";
import { useQueryClient } from "@tanstack/react-query";
import { useRef, useState } from "react";
import type { Receipt } from "../api/types";
import { currentPage, go, href } from "../lib/url";
import { compareLink, inOrder, openLink } from "./links";
import { type Names, untilStored, upload } from "./upload";

/** A file of the drop. A zip becomes one for each file in it. */
export interface Entry {
  name: string;
  receipt?: Receipt;
  error?: string;
}

export interface Importer {
  names: Names;
  setNames: (names: Names) => void;
  entries: Entry[];
  isBusy: boolean;
  error: Error | null;
  isDragging: boolean;
  take: (files: File[]) => void;
}

export const NO_NAMES: Names = { service: "", instance: "" };

async function entriesOf(file: File, names: Names): Promise<Entry[]> {
  try {
    const { imported, refused } = await upload(file, names);
    return [
      ...refused.map(({ name, message }) => ({ name, error: message })),
      ...imported.map((receipt) => ({ name: receipt.name || file.name, receipt })),
    ];
  } catch (error) {
    return [{ name: file.name, error: (error as Error).message }];
  }
}

/** Where to go at once. Otherwise the list stays, so that a refusal, a note or a third file is not missed. */
function landing(entries: Entry[]): string | null {
  const receipts = entries.flatMap(({ receipt }) => receipt ?? []);
  // A differential file's note only says how to compare its sides.
  const isDifferential = entries.length === 2 && entries[0]?.name.endsWith(" (base)");
  const hasNotes = !isDifferential && receipts.some(({ notes }) => notes?.length);
  if (receipts.length < entries.length || hasNotes) return null;
  return receipts.length === 1 ? openLink(receipts) : compareLink(inOrder(receipts));
}

export function useImporter(): Importer {
  const queries = useQueryClient();
  const [names, setNames] = useState(NO_NAMES);
  const [state, setState] = useState<Pick<Importer, "entries" | "isBusy" | "error">>({
    entries: [],
    isBusy: false,
    error: null,
  });
  const [isDragging, setDragging] = useState(false);
  // What is dropped while others are being stored joins them.
  const waiting = useRef<[File, Names][] | null>(null);

  const drain = async (queue: [File, Names][]): Promise<void> => {
    const done: Entry[] = [];
    let error: Error | null = null;
    for (let next = queue[0]; next; next = queue[0]) {
      setState({ entries: [...done, ...queue.map(([{ name }]) => ({ name }))], isBusy: true, error });
      done.push(...(await entriesOf(...next)));
      queue.shift();
      if (queue.length > 0) continue;
      setState({ entries: [...done], isBusy: true, error });
      error = await untilStored(done.flatMap(({ receipt }) => receipt?.profile_id ?? [])).then(
        () => null,
        (failure: Error) => failure,
      );
    }
    waiting.current = null;
    setState({ entries: done, isBusy: false, error });
    void queries.invalidateQueries({ queryKey: ["imports"] });
    const url = landing(done);
    if (url && !error && currentPage() === "import") go(url);
  };
  const take = (files: File[]): void => {
    if (files.length === 0) return;
    const more = files.map((file): [File, Names] => [file, names]);
    go(href("import"));
    if (waiting.current) {
      waiting.current.push(...more);
      setState((now) => ({ ...now, entries: [...now.entries, ...files.map(({ name }) => ({ name }))] }));
    } else {
      waiting.current = more;
      void drain(more);
    }
  };

  const hasFiles = (event: DragEvent): boolean => event.dataTransfer?.types.includes("Files") ?? false;
  useWindowEvent("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    setDragging(true);
  });
  useWindowEvent("dragleave", (event) => event.relatedTarget === null && setDragging(false));
  useWindowEvent("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    setDragging(false);
    take([...(event.dataTransfer?.files ?? [])]);
  });
  return { names, setNames, ...state, isDragging, take };
}
