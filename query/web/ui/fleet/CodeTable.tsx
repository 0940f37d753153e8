// The costliest functions or libraries of all services.

import type { JSX } from "react";
import type { Overview } from "../api/types";
import { ALL_SERVICES } from "../explore/selection";
import { shortName } from "../lib/names";
import { amount, money, percent } from "../lib/units";
import { href, type Params } from "../lib/url";
import { Section } from "../parts/Section";

interface Props {
  of: "functions" | "libraries";
  overview: Overview;
  window: Params;
}

/** The server's row for functions whose names have no package. */
const NO_LIBRARY = "(no package)";

/** Matches the functions of a package, a crate, or a binary that has no names. */
function libraryPattern(name: string): string {
  return `^[<& ]*(dyn |mut |[^:]* as )?${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}(\\.|/[A-Z]|::|\\+0x|$)`;
}

export function CodeTable({ of, overview, window }: Props): JSX.Element {
  const { core, currency } = overview.prices;
  const link = (name: string): string =>
    href("explore", {
      ...{ service: ALL_SERVICES, type: "cpu", ...window },
      ...(of === "functions" ? { function: name } : { search: libraryPattern(name) }),
    });
  return (
    <Section title={`Costliest ${of}`}>
      <table className="dense">
        <thead>
          <tr>
            <th>{of === "functions" ? "Function" : "Library"}</th>
            <th className="number">Its own CPU</th>
            <th className="number">Share</th>
            {typeof core === "number" && <th className="number">A month</th>}
          </tr>
        </thead>
        <tbody>
          {overview[of].map(({ name, cores, share, monthly_cost }) => (
            <tr key={name}>
              <td className="name">
                {of === "libraries" && name === NO_LIBRARY ? (
                  name
                ) : (
                  <a href={link(name)} title={name}>
                    {of === "functions" ? shortName(name) : name}
                  </a>
                )}
              </td>
              <td className="number">{amount(cores, "cores")}</td>
              <td className="number">{percent(share)}</td>
              {typeof core === "number" && <td className="number">{money(monthly_cost, currency)}</td>}
            </tr>
          ))}
        </tbody>
      </table>
    </Section>
  );
}
