import { Text, UnstyledButton } from "@mantine/core";
import { type CSSProperties, type JSX, memo, useDeferredValue, useMemo, useState } from "react";
import { shortName } from "../lib/names";
import { searchPattern } from "../lib/selector";
import { counted } from "../lib/units";
import { update, useParam } from "../lib/url";
import { ShowMore } from "./ShowMore";

export interface Column<Row> {
  /** As `sort` in the URL names it. */
  key: string;
  title: string;
  text: (row: Row) => string;
  /** Larger comes first. */
  rank: (row: Row) => number;
  /** A bar behind the text: its share of the cell, and its colour. */
  bar?: (row: Row) => [number, string];
  width: number;
}

interface Props<Row> {
  rows: Row[];
  /** The first is sorted by, unless the URL says otherwise. */
  columns: Column<Row>[];
  /** What the figures are. */
  caption: string;
  /** These functions come first, until a column is sorted by. */
  leading?: string[];
  /** None where a row is a group of functions. */
  link?: (name: string) => string;
  maxHeight: number;
}

const PAGE_ROWS = 100;

export function barStyle([share, color]: [number, string]): CSSProperties {
  const edge = `${Math.min(100, Math.abs(share) * 100).toFixed(1)}%`;
  return { backgroundImage: `linear-gradient(to left, ${color} ${edge}, transparent ${edge})` };
}

function Cells<Row extends { function: string }>(props: {
  row: Row;
  columns: Column<Row>[];
  link?: Props<Row>["link"];
  leads: boolean;
}): JSX.Element {
  const { row, columns, link, leads } = props;
  return (
    <tr>
      <td className="name">
        {link ? (
          <a href={link(row.function)} title={row.function}>
            {shortName(row.function)}
          </a>
        ) : (
          row.function
        )}
        {leads && (
          <small className="cause" title="Its stacks account for the change. Findings tells whether it is noise.">
            explains
          </small>
        )}
      </td>
      {columns.map(({ key, text, bar }) => (
        <td key={key} className="number" style={bar && barStyle(bar(row))}>
          {text(row)}
        </td>
      ))}
    </tr>
  );
}
const KeptCells = memo(Cells) as typeof Cells;

export function FunctionTable<Row extends { function: string }>(props: Props<Row>): JSX.Element {
  const { rows, columns, caption, leading, link, maxHeight } = props;
  const [limit, setLimit] = useState(PAGE_ROWS);
  // The search box and the graph answer a letter first.
  const search = useDeferredValue(useParam("search"));
  const sort = useParam("sort") || (leading?.length ? "" : (columns[0]?.key ?? ""));
  const [key, reversed] = [sort.replace(/^-/, ""), sort.startsWith("-")];
  const sorted = useMemo(() => {
    const rank = (columns.find((column) => column.key === key) ?? columns[0])?.rank ?? (() => 0);
    const all = rows.toSorted((a, b) => (key !== "name" ? rank(b) - rank(a) : a.function < b.function ? -1 : 1));
    if (reversed) all.reverse();
    const first = (sort ? [] : (leading ?? [])).flatMap((name) => all.find((row) => row.function === name) ?? []);
    return [...new Set([...first, ...all])];
  }, [rows, columns, leading, sort, key, reversed]);
  const found = useMemo(() => {
    const pattern = searchPattern(search)?.here;
    return pattern ? sorted.filter((row) => pattern.test(row.function)) : sorted;
  }, [sorted, search]);

  const header = (own: string, title: string, width?: number): JSX.Element => {
    const ascends = reversed !== (own === "name");
    return (
      <th
        key={own}
        style={{ width }}
        className={width ? "number" : undefined}
        aria-sort={own === key ? (ascends ? "ascending" : "descending") : undefined}
      >
        <UnstyledButton fz="inherit" onClick={() => update({ sort: own === key && !reversed ? `-${own}` : own }, true)}>
          {title}
          {own === key && <span aria-hidden>{ascends ? " ▴" : " ▾"}</span>}
        </UnstyledButton>
      </th>
    );
  };
  return (
    <div className="scroll" style={{ maxHeight }}>
      <table className="dense fixed" aria-label="Functions">
        <caption>{caption}</caption>
        <thead>
          <tr>
            {header("name", link ? "Function" : "Group")}
            {columns.map((column) => header(column.key, column.title, column.width))}
          </tr>
        </thead>
        <tbody>
          {found.slice(0, limit).map((row) => (
            <KeptCells
              key={row.function}
              row={row}
              columns={columns}
              link={link}
              leads={!!leading?.includes(row.function)}
            />
          ))}
        </tbody>
      </table>
      {found.length === 0 && (
        <Text size="sm" c="dimmed" p="sm">
          No function matches.
        </Text>
      )}
      {found.length > limit && (
        <ShowMore limit={limit} onLimit={setLimit}>
          Show more of {counted(found.length, "function")}
        </ShowMore>
      )}
    </div>
  );
}
