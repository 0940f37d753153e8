// Label selectors, as the server reads them.

export const OPERATORS = ["=", "!=", "=~", "!~"] as const;

export interface Matcher {
  name: string;
  operator: string;
  value: string;
}

function quote(text: string): string {
  return `"${text.replace(/[\\"]/g, "\\$&").replaceAll("\n", "\\n")}"`;
}

export function matcherText({ name, operator, value }: Matcher): string {
  return (/^\w+$/.test(name) ? name : quote(name)) + operator + quote(value);
}

export function equals(name: string, value: string): string {
  return matcherText({ name, operator: "=", value });
}

export function escapeRegex(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

export function oneOf(name: string, values: string[]): string {
  const [only] = values;
  if (only !== undefined && values.length === 1) return equals(name, only);
  return matcherText({ name, operator: "=~", value: values.map(escapeRegex).join("|") });
}

/** An empty service is all of them. Each filter is one matcher's text. */
export function selector(service: string, filters: string[]): string {
  return `{${[...(service ? [equals("service", service)] : []), ...filters].join(", ")}}`;
}

/** For focus, hide and ignore: this function and no other. */
export function exactly(name: string): string {
  return `^${escapeRegex(name)}$`;
}

/** A pattern as its chip shows it. */
export function patternText(pattern: string): string {
  const name = pattern.slice(1, -1).replace(/\\(.)/g, "$1");
  return exactly(name) === pattern ? name : pattern;
}

/** What a search matches: its text in any case, or its reading as a regular expression. */
export function searchPattern(text: string): { here: RegExp; server: string } | null {
  if (text === "") return null;
  const build = (source: string): { here: RegExp; server: string } => ({
    here: new RegExp(source, "iu"),
    server: `(?i)${source}`,
  });
  try {
    // The server has no look-around and no back-references, and both must match the same names.
    if (!/\(\?|\\[\dck]|\[\^?\]/.test(text))
      return build(`${escapeRegex(text)}|${new RegExp(text, "u").source.replaceAll("\\/", "/")}`);
  } catch {
    // It is plain text.
  }
  return build(escapeRegex(text));
}

export function sqlText(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}
