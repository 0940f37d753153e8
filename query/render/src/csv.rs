//! CSV in which text stays text.

#[derive(Debug, Clone)]
pub enum Cell {
    Text(String),
    /// A number, a time or nothing, written as it is.
    Plain(String),
}

impl Cell {
    pub fn plain(value: Option<impl ToString>) -> Self {
        Self::Plain(value.map(|value| value.to_string()).unwrap_or_default())
    }
}

/// Appends one row. Text that a spreadsheet would run as a formula gets a `'` in front.
pub fn write_row(out: &mut Vec<u8>, cells: impl IntoIterator<Item = Cell>) {
    let fields = cells.into_iter().map(|cell| match cell {
        Cell::Text(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
            format!("'{text}")
        }
        Cell::Text(text) | Cell::Plain(text) => text,
    });
    let mut writer = ::csv::WriterBuilder::new().buffer_capacity(256).from_writer(out);
    writer.write_record(fields).expect("writing to memory cannot fail");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_quoted_and_never_a_formula() {
        let mut out = Vec::new();
        let texts = ["=1+1", "a,\"b\"\nc", "-[View draw]"].map(|text| Cell::Text(text.into()));
        write_row(
            &mut out,
            texts.into_iter().chain([Cell::plain(Some(-3)), Cell::plain(None::<i64>)]),
        );
        assert_eq!(String::from_utf8(out).unwrap(), "'=1+1,\"a,\"\"b\"\"\nc\",'-[View draw],-3,\n");
    }
}
