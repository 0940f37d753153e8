//! Fits an answer into an agent's budget of tokens. No IO.

use flamelake_render::table::printable;

use crate::arguments::USUAL_TOKENS;

/// For the last line, which says how to get more.
const CLOSING_TOKENS: usize = 100;

#[derive(Default)]
pub(crate) struct Page {
    /// What the rows are of. Every page repeats it.
    pub heading: Vec<String>,
    pub rows: Vec<String>,
    /// How many rows there are beyond those fetched.
    pub unfetched: usize,
}

/// In twelfths of a token. Each model splits text its own way, so this errs upwards: random small
/// letters take up to two tokens for every three, and all else, even a capital, may be a token by itself.
fn twelfths(letter: char) -> usize {
    match letter {
        'a'..='z' => 8,
        ' ' => 6,
        _ => 12 * letter.len_utf8(),
    }
}

fn tokens(line: &str) -> usize {
    1 + line.chars().map(twelfths).sum::<usize>().div_ceil(12)
}

/// As one line.
fn shortened(text: &str, max_tokens: usize) -> String {
    let (line, mut used) = (printable(&text.replace('\t', " ")), 0);
    let end = line.char_indices().find(|(_, letter)| {
        used += twelfths(*letter);
        used > 12 * max_tokens
    });
    end.map_or(line.clone(), |(at, _)| format!("{}[cut]", &line[..at]))
}

impl Page {
    pub fn failure(why: &str) -> String {
        shortened(why, USUAL_TOKENS / 2)
    }

    pub fn text(&self, offset: usize, max_tokens: usize) -> String {
        let (mut lines, mut left) = (Vec::new(), max_tokens - CLOSING_TOKENS);
        let each = max_tokens / 3 / self.heading.len().max(1);
        for line in self.heading.iter().map(|line| shortened(line, each)) {
            left = left.saturating_sub(tokens(&line));
            lines.push(line);
        }
        let mut end = offset.min(self.rows.len());
        for row in self.rows.iter().skip(offset).map(|row| shortened(row, max_tokens / 4)) {
            let Some(rest) = left.checked_sub(tokens(&row)) else { break };
            (left, end) = (rest, end + 1);
            lines.push(row);
        }
        let all = self.rows.len() + self.unfetched;
        if end < all {
            lines.push(format!("Rows {} to {end} of {all}. For more, call again with offset={end}, or a larger max_tokens.", offset + 1));
        } else if offset >= all {
            lines.push(if all == 0 {
                "No rows.".to_owned()
            } else {
                format!("There are only {all} rows.")
            });
        }
        if lines.iter().any(|line| line.ends_with("[cut]")) {
            lines.push("A larger max_tokens shows more of each line that is cut.".to_owned());
        }
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_give_every_row_once_within_the_budget() {
        let rows =
            Vec::from_iter((0..500).map(|at| format!("row{at} {}", "名\n".repeat(at % 7 * 100))));
        let page = Page { heading: vec!["h".repeat(99_999)], rows, unfetched: 0 };
        let (mut offset, mut seen) = (Some(0), Vec::new());
        while let Some(from) = offset {
            let text = page.text(from, USUAL_TOKENS);
            assert!(text.lines().map(tokens).sum::<usize>() <= USUAL_TOKENS);
            seen.extend(text.lines().filter_map(|line| {
                line.strip_prefix("row")?.split(' ').next()?.parse::<usize>().ok()
            }));
            offset = text
                .split_once("offset=")
                .map(|(_, rest)| rest.split(',').next().unwrap().parse().unwrap());
        }
        assert_eq!(seen, Vec::from_iter(0..500));
    }
}
