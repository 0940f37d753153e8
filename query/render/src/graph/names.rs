//! Fits a function's name into a few short lines.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const COLUMNS: usize = 24;
const MAX_LINES: usize = 4;

/// The end of a name tells it from its neighbours, so the start gives way.
pub fn lines(name: &str) -> Vec<String> {
    let mut name = without_folders(&name.replace(char::is_control, " "));
    if name.width() > 2 * COLUMNS {
        name = without_arguments(&name);
    }
    let mut lines = wrapped(&name);
    if lines.len() > MAX_LINES {
        lines.drain(..lines.len() - MAX_LINES);
        lines[0].insert(0, '…');
    }
    lines
}

/// The end of a text, on one line.
pub fn tail(text: &str, characters: usize) -> String {
    let text = text.replace(char::is_control, " ");
    match text.char_indices().rev().nth(characters - 1) {
        Some((at, _)) if at > 0 => format!("…{}", &text[at..]),
        _ => text,
    }
}

/// `github.com/a/b.F` becomes `b.F`. A major version is no name, so `b/v2.F` stays.
fn without_folders(name: &str) -> String {
    let in_path = |c: char| c.is_alphanumeric() || "._-~%/".contains(c);
    let is_version = |part: &str| {
        let number = part.split('.').next().and_then(|package| package.strip_prefix('v'));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let shortened = |word| {
        let mut slashes = str::rmatch_indices(word, '/').map(|(at, _)| at + 1);
        let last_dot = str::rfind(word, '.');
        let start = slashes.find(|at| Some(*at) <= last_dot && !is_version(&word[*at..]));
        &word[start.unwrap_or(0)..]
    };
    name.split_inclusive(|c| !in_path(c)).map(shortened).collect()
}

/// `Map<K, V>::get(int)` becomes `Map<…>::get(…)`, and `<a::T as b::U>::f` becomes `<T as U>::f`.
fn without_arguments(name: &str) -> String {
    let mut short = String::new();
    let (mut hidden, mut open, mut previous) = (0usize, 0usize, ' ');
    for (at, character) in name.char_indices() {
        let opens = "<[(".contains(character);
        let closes = ">])".contains(character) && previous != '-';
        let follows_name =
            previous.is_alphanumeric() || (previous == ':' && !name[at..].starts_with("<impl "));
        if hidden > 0 {
            hidden = hidden + usize::from(opens) - usize::from(closes);
            short.extend((hidden == 0).then_some(character));
        } else if opens && follows_name {
            short.extend([character, '…']);
            hidden = 1;
        } else if open > 0 && (previous, character) == (':', ':') {
            short.pop();
            short.truncate(short.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len());
        } else {
            open = (open + usize::from(opens)).saturating_sub(usize::from(closes));
            short.push(character);
        }
        previous = character;
    }
    // Brackets that never close were operators, such as `operator<<`.
    if hidden > 0 { name.to_owned() } else { short }
}

/// Breaks after `.`, `::` and spaces, and inside a word only if it is far too long.
fn wrapped(name: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in name.split_inclusive("::").flat_map(|part| part.split_inclusive(['.', ' '])) {
        let mut fresh = lines.last().is_none_or(|line| line.width() + word.width() > COLUMNS);
        let mut used = 0;
        for character in word.chars() {
            used += character.width().unwrap_or(1).max(1);
            match lines.last_mut().filter(|_| !fresh && used <= COLUMNS * 3 / 2) {
                Some(line) => line.push(character),
                None => {
                    lines.push(character.into());
                    (fresh, used) = (false, 1);
                }
            }
        }
    }
    lines
}
