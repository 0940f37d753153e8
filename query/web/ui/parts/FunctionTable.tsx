import { Text, UnstyledButton } from "@mantine/core";
import { type CSSProperties, type JSX, useMemo, useState } from "react";
import { shortName } from "../lib/names";
import { counted } from "../lib/units";
import { update, useSearch } from "../lib/url";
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
  search?: RegExp;
  link: (name: string) => string;
  maxHeight: number;
}

const PAGE_ROWS = 100;

export function barStyle([share, color]: [number, string]): CSSProperties {
  const edge = `${Math.min(100, Math.abs(share) * 100).toFixed(1)}%`;
  return { backgroundImage: `linear-gradient(to left, ${color} ${edge}, transparent ${edge})` };
}

export function FunctionTable<Row extends { function: string }>(props: Props<Row>): JSX.Element {
  const { rows, columns, search, link, maxHeight } = props;
  const [limit, setLimit] = useState(PAGE_ROWS);
  const sort = useSearch().get("sort") ?? columns[0]?.key ?? "";
  const [key, reversed] = [sort.replace(/^-/, ""), sort.startsWith("-")];
  const sorted = useMemo(() => {
    const rank = columns.find((column) => column.key === key)?.rank;
    const found = rows.filter((row) => !search || search.test(row.function));
    found.sort((a, b) => (rank ? rank(b) - rank(a) : a.function < b.function ? -1 : 1));
    return reversed ? found.reverse() : found;
  }, [rows, columns, search, key, reversed]);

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
        <thead>
          <tr>
            {header("name", "Function")}
            {columns.map((column) => header(column.key, column.title, column.width))}
          </tr>
        </thead>
        <tbody>
          {sorted.slice(0, limit).map((row) => (
            <tr key={row.function}>
              <td className="name">
                <a href={link(row.function)} title={row.function}>
                  {shortName(row.function)}
                </a>
              </td>
              {columns.map(({ key, text, bar }) => (
                <td key={key} className="number" style={bar && barStyle(bar(row))}>
                  {text(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {sorted.length === 0 && (
        <Text size="sm" c="dimmed" p="sm">
          No function matches.
        </Text>
      )}
      {sorted.length > limit && (
        <ShowMore limit={limit} onLimit={setLimit}>
          Show more of {counted(sorted.length, "function")}
        </ShowMore>
      )}
    </div>
  );
}
