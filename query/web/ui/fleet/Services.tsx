// Every service's cores and memory.

import { Anchor, Text } from "@mantine/core";
import { type JSX, useState } from "react";
import type { Overview, ResourceUse, ServiceUse } from "../api/types";
import { ALL_SERVICES } from "../explore/selection";
import { amount, growth, money } from "../lib/units";
import { href, type Params } from "../lib/url";
import { ShowMore } from "../parts/ShowMore";

const FIRST_ROWS = 15;
const [WIDTH, HEIGHT] = [120, 20];

/** From zero, so that a small wobble looks small. It breaks where nothing was profiled. */
function Trend({ values }: { values: (number | null)[] }): JSX.Element {
  const most = Math.max(...values.map((value) => value ?? 0)) || 1;
  const steps = values.map((value, at) => {
    if (value === null) return "";
    const place = `${((at + 0.5) * WIDTH) / values.length} ${HEIGHT - 1 - (value / most) * (HEIGHT - 2)}`;
    return (values[at - 1] ?? null) === null ? `M${place}h0.1` : `L${place}`;
  });
  return (
    <svg className="trend" viewBox={`0 0 ${WIDTH} ${HEIGHT}`} preserveAspectRatio="none" aria-hidden="true">
      <path d={steps.join("")} />
    </svg>
  );
}

function Resource({
  use,
  unit,
  link,
}: {
  use: ResourceUse | null | undefined;
  unit: string;
  link: string;
}): JSX.Element {
  return (
    <>
      <td className="number">
        {use ? (
          <Anchor href={link} fz="inherit">
            {amount(use.average, unit)}
          </Anchor>
        ) : (
          "–"
        )}
      </td>
      <td className="number">{typeof use?.earlier === "number" && growth(use.earlier, use.average)}</td>
      <td>{use && <Trend values={use.trend} />}</td>
    </>
  );
}

export function Services({ overview, window }: { overview: Overview; window: Params }): JSX.Element {
  const { services, total, prices } = overview;
  const [limit, setLimit] = useState(FIRST_ROWS);
  const isPriced = typeof (prices.core ?? prices.gb) === "number";
  if (services.length === 0) {
    return (
      <Text size="sm" c="dimmed">
        No service has CPU or heap profiles in this time.
      </Text>
    );
  }
  const row = (one: ServiceUse): JSX.Element => {
    const link = (type?: string): string => href("explore", { service: one.service || ALL_SERVICES, type, ...window });
    return (
      <tr key={one.service} className={one === total ? "sum" : undefined}>
        <th scope="row" className="message">
          <Anchor href={link()} fz="inherit" c="inherit" fw={600}>
            {one === total ? "All services" : one.service}
          </Anchor>
        </th>
        <Resource use={one.cores} unit="cores" link={link("cpu")} />
        <Resource use={one.memory} unit="bytes" link={link("inuse_space")} />
        {isPriced && <td className="number">{money(one.monthly_cost, prices.currency)}</td>}
      </tr>
    );
  };
  return (
    <>
      <table className="dense roomy" aria-label="Services">
        <thead>
          <tr>
            <th>Service</th>
            <th className="number">CPU</th>
            <th className="number">Change</th>
            <th>Trend</th>
            <th className="number">Heap in use</th>
            <th className="number">Change</th>
            <th>Trend</th>
            {isPriced && <th className="number">A month</th>}
          </tr>
        </thead>
        <tbody>{[...(services.length > 1 ? [total] : []), ...services.slice(0, limit)].map(row)}</tbody>
      </table>
      {services.length > limit && (
        <ShowMore limit={limit} onLimit={setLimit}>
          Show more of {services.length} services
        </ShowMore>
      )}
    </>
  );
}
