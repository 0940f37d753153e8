import { useComputedColorScheme } from "@mantine/core";
import { useEffect, useMemo, useState } from "react";
import { serverNow } from "../api/client";
import { type SearchPattern, searchPattern } from "./selector";
import { isZone } from "./time";
import { useParam } from "./url";

export const LOCAL_ZONE: string = Intl.DateTimeFormat().resolvedOptions().timeZone;

export function useZone(): string {
  const zone = useParam("tz");
  return zone && isZone(zone) ? zone : LOCAL_ZONE;
}

export function useDark(): boolean {
  return useComputedColorScheme("light", { getInitialValueInEffect: false }) === "dark";
}

/** The present, for ages that tick. */
export function useNow(): number {
  const [, setTicks] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setTicks((ticks) => ticks + 1), 1000);
    return () => clearInterval(timer);
  }, []);
  return serverNow();
}

export function useSearchPattern(): SearchPattern | null {
  const text = useParam("search");
  return useMemo(() => searchPattern(text), [text]);
}

export function saveBlob(blob: Blob, name: string): void {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
