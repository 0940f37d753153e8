//! Which profiled function each edit is in. No IO.
//!
//! Names come first, since the profiled build is seldom the very commit that the diff starts from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use flamelake_model::frame::{base_name, written_name};
use flamelake_render::TopRow;

use super::edits::Edit;

pub struct Touched<'a> {
    pub row: &'a TopRow,
    pub path: &'a str,
}

/// A function, as far as samples show it.
struct Sampled<'a> {
    function: &'a str,
    /// Empty if the profiles have no files.
    file: &'a str,
    name: String,
    lines: Option<RangeInclusive<i64>>,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty())
}

/// A build's paths start elsewhere than the repository's.
fn is_same_file(a: &str, b: &str) -> bool {
    let parts =
        |path| str::rsplit(path, ['/', '\\']).take_while(|part| !["", ".", ".."].contains(part));
    parts(a).zip(parts(b)).all(|(a, b)| a == b)
}

/// Whether this is the name that is declared, and not that of a parameter or a type.
fn declares(declaration: &str, name: &str) -> bool {
    declaration.match_indices(name).any(|(at, _)| {
        let starts_word =
            !declaration[..at].ends_with(|letter: char| letter.is_alphanumeric() || letter == '_');
        starts_word && declaration[at + name.len()..].trim_start().starts_with(['(', '<', '['])
    })
}

impl Sampled<'_> {
    fn distance(&self, line: i64) -> i64 {
        self.lines.as_ref().map_or(0, |lines| (lines.start() - line).max(line - lines.end()).max(0))
    }

    /// Whether a Go method's receiver is the declared one. Without lines nothing else tells two `String`s apart.
    fn has_receiver_of(&self, declaration: &str) -> bool {
        let Some(rest) = declaration.strip_prefix("func ") else { return true };
        let own = base_name(self.function.split('[').next().unwrap_or_default());
        match rest.strip_prefix('(').and_then(|rest| rest.split([')', '[']).next()) {
            Some(receiver) => {
                words(receiver).last().is_some_and(|name| words(own).any(|word| word == name))
            }
            None => words(own).nth(1) == Some(&self.name),
        }
    }
}

fn function_at<'a>(edit: &Edit, sampled: &[&Sampled<'a>]) -> Option<&'a str> {
    let Some(declaration) = &edit.declaration else {
        let around =
            sampled.iter().filter(|one| one.lines.is_some() && one.distance(edit.line) == 0);
        return around.min_by_key(|one| one.function.len()).map(|one| one.function);
    };
    let named = sampled
        .iter()
        .filter(|one| declares(declaration, &one.name) && one.has_receiver_of(declaration));
    let shared = |one: &Sampled<'_>| {
        words(one.function).filter(|word| words(&edit.path).any(|own| own == *word)).count()
    };
    let nearest = named
        .clone()
        .min_by_key(|one| (one.file.is_empty(), one.distance(edit.line), Reverse(shared(one))))?;
    // A closure has its function's name, and more.
    let outer = named.filter(|one| nearest.function.starts_with(one.function));
    outer.min_by_key(|one| one.function.len()).map(|one| one.function)
}

/// The costliest first. `lines` and `functions` are one selection's top tables, by line and by function.
pub fn touched<'a>(
    edits: &'a [Edit],
    lines: &'a [TopRow],
    functions: &'a [TopRow],
) -> Vec<Touched<'a>> {
    let files = BTreeSet::from_iter(edits.iter().map(|edit| base_name(&edit.path)));
    let mut all: BTreeMap<(&str, &str), Sampled<'_>> = BTreeMap::new();
    for row in lines {
        let (function, file) = (row.function.as_str(), row.file.as_deref().unwrap_or_default());
        if !file.is_empty() && !files.contains(base_name(file)) {
            continue;
        }
        let new = || Sampled {
            function,
            file,
            name: written_name(function).unwrap_or_default(),
            lines: None,
        };
        let own = all.entry((function, file)).or_insert_with(new);
        if let Some(line) = row.line.filter(|_| !file.is_empty()) {
            let known = own.lines.clone().unwrap_or(line..=line);
            own.lines = Some(line.min(*known.start())..=line.max(*known.end()));
        }
    }
    let mut paths = BTreeMap::new();
    for of_file in edits.chunk_by(|a, b| a.path == b.path) {
        let is_candidate =
            |one: &&Sampled<'_>| !one.name.is_empty() && is_same_file(one.file, &of_file[0].path);
        let sampled = Vec::from_iter(all.values().filter(is_candidate));
        let places = of_file.chunk_by(|a, b| {
            a.declaration.is_some() && a.declaration == b.declaration && a.line + 1 >= b.line
        });
        paths.extend(
            places.filter_map(|alike| {
                Some((function_at(&alike[0], &sampled)?, alike[0].path.as_str()))
            }),
        );
    }
    let mut found = Vec::from_iter(
        functions.iter().filter_map(|row| Some(Touched { row, path: paths.get(&*row.function)? })),
    );
    found.sort_by_key(|one| Reverse(one.row.total));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(function: &str, file: &str, line: i64) -> TopRow {
        let (function, file, line) = (function.to_owned(), Some(file.to_owned()), Some(line));
        TopRow {
            function,
            file,
            line,
            own: 1,
            total: 1,
            self_share: 0.0,
            total_share: 0.0,
            self_rate: None,
            total_rate: None,
        }
    }

    fn find(path: &str, line: i64, declaration: &str) -> String {
        let rows = [
            row("shop.(*Cart).String", "/src/shop/cart.go", 10),
            row("shop.(*Cart).String.func1", "/src/shop/cart.go", 14),
            row("shop.Item.String", "/src/shop/cart.go", 30),
            row("bank.add", "/src/bank/cart.go", 50),
            row("shop::Cart::total", "./src/cart.rs", 20),
            row("shop::Cart::total", "./src/cart.rs", 28),
            row("folded.parse", "", 0),
        ];
        let edits = [Edit {
            path: path.into(),
            line,
            declaration: Some(declaration.to_owned()).filter(|text| !text.is_empty()),
        }];
        touched(&edits, &rows, &rows)
            .first()
            .map(|one| one.row.function.clone())
            .unwrap_or_default()
    }

    #[test]
    fn a_name_counts_wherever_its_lines_have_moved() {
        assert_eq!(
            find("shop/cart.go", 14, "func (c *Cart) String() string {"),
            "shop.(*Cart).String"
        );
        assert_eq!(find("shop/cart.go", 11, "func (i Item) String() string {"), "shop.Item.String");
        assert_eq!(find("any/where.py", 1, "def parse(text):"), "folded.parse");
    }

    #[test]
    fn a_function_that_was_never_sampled_is_not_taken_for_its_neighbour() {
        assert_eq!(find("shop/cart.go", 10, "func (o *Order) String() string {"), "");
        assert_eq!(find("shop/cart.go", 10, "func unused(String int) {"), "");
        assert_eq!(find("shop/cart.go", 50, "func add() {"), "");
    }

    #[test]
    fn lines_decide_where_the_diff_shows_no_declaration() {
        assert_eq!(
            [find("shop/src/cart.rs", 24, ""), find("shop/src/cart.rs", 40, "")],
            ["shop::Cart::total", ""]
        );
    }
}
