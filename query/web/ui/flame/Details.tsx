import type { JSX } from "react";
import type { Basis, FlameNode, Summary } from "../api/types";
import { shortName } from "../lib/names";
import { amount, change, growth, percent } from "../lib/units";
import { sides } from "./colors";

/** What turns a node's values into words. */
export interface Scale {
  summary: Pick<Summary, "unit" | "rate_unit" | "rate_seconds">;
  basis?: Basis;
  /** Its nodes are callers, so a node's own value is no function's self. */
  isInverted?: boolean;
}

/** A line for the total and one for self, as cells. */
export function figures(node: FlameNode, size: number, { summary, basis, isInverted }: Scale): string[][] {
  const { unit, rate_unit, rate_seconds } = summary;
  const parts = node.other || isInverted ? (["total"] as const) : (["total", "self"] as const);
  return parts.map((part) => {
    if (basis) {
      const [before, now] = sides(node, basis, part);
      const sidesText = `${amount(before, basis.unit)} → ${amount(now, basis.unit)}`;
      return [part, sidesText, change(now - before, basis.unit), growth(before, now)];
    }
    const seconds = (rate_seconds ?? 0) * (unit === "nanoseconds" ? 1e9 : 1);
    const rate = seconds > 0 ? amount(node[part] / seconds, rate_unit) : "";
    return [part, amount(node[part], unit), percent(node[part] / size), rate];
  });
}

const RUN_LISTED = 12;

/** `run` has several nodes where a box stands for a run of frames. */
export function Details({ run, size, scale }: { run: FlameNode[]; size: number; scale: Scale }): JSX.Element | null {
  const [node] = run;
  if (!node) return null;
  const lines = figures(node, size, scale).slice(0, run.length > 1 ? 1 : 2);
  const names =
    run
      .slice(0, RUN_LISTED)
      .map(({ name }) => shortName(name))
      .join("\n") + (run.length > RUN_LISTED ? "\n…" : "");
  return (
    <>
      <div className="name">
        {node.other
          ? "Calls too small for this view. Click to open them."
          : run.length > 1
            ? `${run.length} frames. Click to show each.`
            : node.name}
      </div>
      {run.length > 1 && <div className="message">{names}</div>}
      <table>
        <tbody>
          {lines.map(([part, value, second, third]) => (
            <tr key={part}>
              <th>{part}</th>
              <td>{value}</td>
              <td>{second}</td>
              <td>{third}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </>
  );
}
