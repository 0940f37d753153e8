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

export interface SearchPattern {
  here: RegExp;
  server: string;
  /** It looks like a regular expression, but uses what the server's lack. */
  isUnsupported: boolean;
}

/** What a search matches: its text in any case, or its reading as a regular expression. */
export function searchPattern(typed: string): SearchPattern | null {
  const text = typed.replace(/^\(\?i\)/, "");
  if (text === "") return null;
  // The server has no look-around and no back-references, and both must match the same names.
  const isUnsupported = /\(\?(?!:)|\\[\dck]/.test(text);
  const build = (source: string): SearchPattern => ({
    here: new RegExp(source, "iu"),
    server: `(?i)${source}`,
    isUnsupported,
  });
  try {
    if (!isUnsupported && !/\[\^?\]/.test(text))
      return build(`${escapeRegex(text)}|${new RegExp(text, "u").source.replaceAll("\\/", "/")}`);
  } catch {
    // It is plain text.
  }
  return build(escapeRegex(text));
}

/** The value in a filter such as `name="value"`, if the filter is about that label. */
export function filterValue(filter: string, name: string): string | undefined {
  return filter.startsWith(`${name}="`) ? filter.slice(name.length + 2, -1) : undefined;
}

/** Whether a filter picks one capture, one round or some files, which no other time has. */
export function picksProfiles(filter: string): boolean {
  return /^__(profile_id|capture_id|round)__=/.test(filter);
}

export function sqlText(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}
