import type { JSX, ReactNode } from "react";

/** For a table with no link or button in it, which the keyboard could otherwise not scroll. */
export function Scroll(props: { label: string; maxHeight: number | string; children: ReactNode }): JSX.Element {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys scroll it.
    <section className="scroll" aria-label={props.label} tabIndex={0} style={{ maxHeight: props.maxHeight }}>
      {props.children}
    </section>
  );
}
