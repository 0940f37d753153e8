import { Portal } from "@mantine/core";
import type { JSX, ReactNode } from "react";

/** A tooltip beside the pointer, on whichever side has more room. */
export function Tip({ x, y, children }: { x: number; y: number; children: ReactNode }): JSX.Element {
  const { clientWidth, clientHeight } = document.documentElement;
  const across = x < clientWidth / 2 ? { left: x + 14 } : { right: clientWidth - x + 14 };
  const down = y < clientHeight * 0.7 ? { top: y + 16 } : { bottom: clientHeight - y + 10 };
  return (
    <Portal>
      <div className="tip" role="tooltip" style={{ ...across, ...down }}>
        {children}
      </div>
    </Portal>
  );
}
