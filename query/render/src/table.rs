//! Aligned columns for a terminal. No IO.

use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

/// Names come from profiles, and must not move the cursor or set the terminal's title.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A cell may hold several lines.
pub fn table(columns: &[(&str, Align)], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header = columns.iter().map(|(name, _)| (*name).to_owned()).collect();
    let mut lines: Vec<Vec<String>> = Vec::new();
    for row in std::iter::once(header).chain(rows) {
        let mut cells: Vec<_> = row.iter().map(|cell: &String| cell.lines()).collect();
        for _ in 0..row.iter().map(|cell| cell.lines().count()).max().unwrap_or(0).max(1) {
            lines.push(
                cells.iter_mut().map(|cell| printable(cell.next().unwrap_or_default())).collect(),
            );
        }
    }
    let width = |at: usize| lines.iter().map(|line| line[at].width()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns.len()).map(width).collect();
    let mut text = String::new();
    for line in &lines {
        let cells = line.iter().zip(columns).zip(&widths).map(|((cell, (_, align)), width)| {
            let padding = " ".repeat(width - cell.width());
            if *align == Align::Left {
                format!("{cell}{padding}")
            } else {
                format!("{padding}{cell}")
            }
        });
        text += cells.collect::<Vec<_>>().join("  ").trim_end();
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_is_in_them() {
        let rows =
            [["数据", "1"], ["a\x1b[2J\nb", "100"]].map(|row| row.map(String::from).to_vec());
        let text = table(&[("NAME", Align::Left), ("N", Align::Right)], rows);
        assert_eq!(text, "NAME     N\n数据     1\na\u{fffd}[2J  100\nb\n");
    }
}
