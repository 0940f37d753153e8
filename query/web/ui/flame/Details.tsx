import type { JSX } from "react";
import type { Basis, FlameNode, Summary } from "../api/types";
import { amount, change, growth, percent } from "../lib/units";
import { sides } from "./colors";

/** What turns a node's values into words. */
export interface Scale {
  summary: Pick<Summary, "unit" | "rate_unit" | "rate_seconds">;
  basis?: Basis;
}

/** A line for the total and one for self, as cells. */
export function figures(node: FlameNode, size: number, { summary, basis }: Scale): string[][] {
  const { unit, rate_unit, rate_seconds } = summary;
  return (["total", "self"] as const).map((part) => {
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

export function Details({ node, size, scale }: { node: FlameNode; size: number; scale: Scale }): JSX.Element {
  const lines = figures(node, size, scale).slice(0, node.other ? 1 : 2);
  return (
    <>
      <div className="name">{node.other ? "Calls too small for this view. Click to open them." : node.name}</div>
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
