//! Where a diff changes the old code, which is the code that was profiled. No IO.

use std::sync::LazyLock;

use anyhow::{Context, ensure};
use diffy::patch_set::{ParseOptions, PatchSet};
use diffy::{Hunk, Line};
use regex::Regex;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edit {
    pub path: String,
    /// The line that goes, or after which new ones come.
    pub line: i64,
    /// The first line of the function that it is in, if the diff shows that.
    pub declaration: Option<String>,
}

pub fn parse(text: &str) -> anyhow::Result<Vec<Edit>> {
    ensure!(
        !text.trim_start().starts_with('\u{1b}'),
        "the diff is in colour; make it with --color=never"
    );
    // Beside line feeds, a lone carriage return is part of the code.
    let text = text.replace('\r', if text.contains('\n') { "\r" } else { "\n" });
    let text = text.lines().map(|line| format!("{line}\n")).collect::<String>();
    let mut edits = Vec::new();
    if text.trim().is_empty() {
        return Ok(edits);
    }
    let is_gits = text.lines().any(|line| line.starts_with("diff --git "));
    for file in PatchSet::parse(
        &text,
        if is_gits { ParseOptions::gitdiff() } else { ParseOptions::unidiff() },
    ) {
        let file = file.context("it cannot be read as the output of git diff")?;
        let Some(patch) = file.patch().as_text() else { continue };
        let Some(path) = patch.original().map(str::trim_end).filter(|path| *path != "/dev/null")
        else {
            continue;
        };
        for hunk in patch.hunks() {
            edits.extend(of_hunk(path.strip_prefix("a/").unwrap_or(path), hunk));
        }
    }
    Ok(edits)
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Whether a function starts here: by its language's keyword, or as `Type name(` does in C or Java.
fn is_declaration(line: &str) -> bool {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r#"^\s*(?:[\w()":]+\s+)*(?:fn|def|function\*?|fun)\s+\w|^func\s"#,
            r"^(?:\s*[\w:<>,\[\]*&~.?]+\s+[*&]*)*[\w:~]+\s*\([^;]*$",
            r"^\s*(?:if|else|for|while|switch|match|return|case|catch|try|with|elif|go|defer|new|throw|await|yield|let|var|import|type|class|enum|impl|use|raise|assert|synchronized)\b[ (]|^const \(|^\s+[\w:]+\s*\(|^\s*(?:\*|//|#)",
        ]
        .map(|pattern| Regex::new(pattern).expect("the patterns are tested"))
    });
    let [keyword, shape, statement] = &*PATTERNS;
    keyword.is_match(line) || (shape.is_match(line) && !statement.is_match(line))
}

fn of_hunk(path: &str, hunk: &Hunk<'_, str>) -> Vec<Edit> {
    let range = hunk.old_range();
    // Git's heading is the last line before the hunk that starts at the margin.
    let mut above = Vec::from_iter(hunk.function_context());
    let (mut line, mut edits) = (range.start() as i64 - i64::from(!range.is_empty()), Vec::new());
    let mut is_new_function = false;
    for one in hunk.lines() {
        let (Line::Context(text) | Line::Delete(text) | Line::Insert(text)) = *one;
        let is_inserted = matches!(one, Line::Insert(_));
        if !is_inserted {
            line += 1;
            above.push(text);
        }
        // A function that is added is in no profile, and changes none around it.
        is_new_function = is_inserted && (is_new_function || is_declaration(text));
        if matches!(one, Line::Context(_)) || is_new_function || text.trim().is_empty() {
            continue;
        }
        let own = (!is_inserted && is_declaration(text)).then_some(text);
        if own.is_some() || indent(text) > 0 {
            let declaration = own.or_else(|| enclosing(&above, indent(text)));
            edits.push(Edit {
                path: path.to_owned(),
                line,
                declaration: declaration.map(|text| text.trim().to_owned()),
            });
        }
    }
    edits
}

/// The nearest declaration above that is further out than all the lines between.
fn enclosing<'a>(above: &[&'a str], mut depth: usize) -> Option<&'a str> {
    // A label, or a line with only the `{` or the `) {` of a declaration, opens nothing by itself.
    let is_code = |line: &&&str| {
        !line.trim().is_empty()
            && !line.trim().starts_with(['{', ')', '#'])
            && line.trim() != "where"
    };
    for line in above.iter().rev().filter(is_code) {
        if indent(line) < depth {
            if is_declaration(line) {
                return Some(line);
            }
            depth = indent(line);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declarations_are_told_from_calls_and_statements() {
        for line in [
            "func (s *Server) handle(w io.Writer) {",
            "    pub(crate) async fn look<'a>(",
            "pub const fn new() -> Self {",
            "    def check(self):",
            "static int *parse(const char *text)",
            "parse(const char *text)",
            "const struct item *find(int id)",
            "void Shop::Cart::add(Item item) {",
            "    public static List<String> names(int count) {",
        ] {
            assert!(is_declaration(line), "{line}");
        }
        for line in [
            "\tif check(x) {",
            "    check(x,",
            "    return parse(x,",
            "\tgo func() {",
            "    x = parse(",
            "impl Cart {",
            "import (",
            "int parse(char *text);",
            " * see parse(x",
        ] {
            assert!(!is_declaration(line), "{line}");
        }
    }

    #[test]
    fn an_edit_is_in_the_function_around_it_and_not_in_gits_heading() {
        let diff = "--- a/x.go\n+++ b/x.go\n@@ -10,5 +10,9 @@ func first() {\n \tone()\n }\n+func added() {\n+\tnew()\n+}\n func second() {\n \tif x {\n+\t\ttwo()\n \t}\n";
        let expected =
            Edit { path: "x.go".into(), line: 13, declaration: Some("func second() {".into()) };
        assert_eq!(parse(diff).unwrap(), std::slice::from_ref(&expected));
        assert_eq!(parse(&diff.replace('\n', " \n")).unwrap(), std::slice::from_ref(&expected));
        assert_eq!(parse(&diff.replace('\n', "\r")).unwrap(), std::slice::from_ref(&expected));
        assert_eq!(parse(diff.replace('\n', "\r\n").trim_end()).unwrap(), [expected]);
        assert!(parse("some words\n").is_err() && parse("\n").unwrap().is_empty());
    }
}
