// Function names, shortened and grouped for display. Whole names stay in tooltips, links and exports.

/** Without what stands between angle or square brackets that follow a name. */
function withoutGenerics(name: string): string {
  let [text, depth] = ["", 0];
  for (const letter of name) {
    const opens = "<[".includes(letter) && (depth > 0 || (/[\w:]$/.test(text) && !text.endsWith("operator")));
    if (opens) depth += 1;
    else if (depth === 0) text += letter;
    else if (">]".includes(letter)) depth -= 1;
  }
  return depth === 0 ? text.replace(/::(?=::|$)/g, "") : name;
}

/** `Vec::drop` of `<alloc::vec::Vec as core::ops::Drop>::drop`. A mere type parameter yields to its trait. */
function withoutTrait(name: string): string {
  return name.replace(/^<(?:&|\*|dyn |mut |const )*(.+?)(?: as (.+?))?>(?=::)/, (_, type: string, trait?: string) =>
    /^[\w:]{2,}$/.test(type) || !trait ? type : trait,
  );
}

/** `session.(*session).Execute` of `github.com/pingcap/tidb/session.(*session).Execute`. */
export function shortName(name: string): string {
  const plain = withoutTrait(withoutGenerics(name));
  if (!plain.includes("::")) return plain.replace(/^[\w.~-]+(\/[\w.~%-]+)*\/(?=[\w%-]+\.)/, "");
  // Of each Rust or C++ path, the last two parts.
  return plain.replace(/(?:\w+::)+(?=\w+::(?:\w|\{))/g, (prefix, at: number) =>
    plain.startsWith("{", plain.indexOf("::", at + prefix.length) + 2) ? (/\w+::$/.exec(prefix)?.[0] ?? "") : "",
  );
}

/** Ever shorter forms, each without one more part of the path. A closure keeps its function. */
export function shorterNames(name: string): string[] {
  const forms = [shortName(name)];
  for (;;) {
    const rest = /^(?:[\w$/%-]+|\(\*?\w+\))(?:::|\.)(?!\{|func\d|\d|so\b)(.+)$/.exec(forms.at(-1) ?? "")?.[1];
    if (!rest) return forms;
    forms.push(rest);
  }
}

/** A Go package, a Rust crate, a C++ namespace, or a binary. */
export function packageOf(name: string): string {
  const crate = /^[<&\s]*(?:dyn |mut )?(\w+)::/.exec(name)?.[1];
  return crate ?? /^(?:[^\s[(]*\/)?[^\s./[(+]+/.exec(name)?.[0] ?? name;
}

/** From 0 to 1, and the same for the same text. */
export function hash(text: string): number {
  let state = 2166136261;
  for (let at = 0; at < text.length; at++) state = Math.imul(state ^ text.charCodeAt(at), 16777619);
  return (Math.imul(state ^ (state >>> 15), 2246822507) >>> 0) / 2 ** 32;
}
