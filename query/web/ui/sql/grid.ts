// A result as the server sends it: columns in their order, and every value as exact text. No DOM.

export type Row = (string | null)[];

export interface Grid {
  columns: { name: string; kind: "number" | "time" | "list" | "text" }[];
  rows: Row[];
}

/** The positions of the columns of a kind. */
export function columnsOf({ columns }: Grid, kind: Grid["columns"][number]["kind"]): number[] {
  return [...columns.keys()].filter((at) => columns[at]?.kind === kind);
}

export function columnNamed({ columns }: Grid, name: string): number {
  return columns.findIndex((column) => column.name === name);
}

/** As the server writes it: text that a spreadsheet would run as a formula gets a `'` in front. */
export function csvOf({ columns, rows }: Grid): string {
  const field = (value: string | null, isText: boolean): string => {
    const text = isText ? (value ?? "").replace(/^[=+\-@\t\r]/, "'$&") : (value ?? "");
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const lines = rows.map((row) => row.map((value, at) => field(value, columns[at]?.kind === "text")));
  return [columns.map(({ name }) => field(name, true)), ...lines].map((line) => `${line.join(",")}\n`).join("");
}
