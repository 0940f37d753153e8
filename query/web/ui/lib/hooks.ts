import { useComputedColorScheme } from "@mantine/core";
import { useEffect, useState } from "react";
import { serverNow } from "../api/client";
import { isZone } from "./time";
import { useSearch } from "./url";

export const LOCAL_ZONE: string = Intl.DateTimeFormat().resolvedOptions().timeZone;

export function useZone(): string {
  const zone = useSearch().get("tz");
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

export function saveBlob(blob: Blob, name: string): void {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
