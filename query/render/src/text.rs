//! Top tables and diffs as text for people.

use crate::table::Align::{Left, Right};
use crate::table::{printable, table};
use crate::{Diff, Top, units};

fn place(function: &str, file: Option<&str>, line: Option<i64>) -> String {
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    printable(format!("{function}  {}{line}", file.unwrap_or_default()).trim_end())
}

fn framed(lines: &[String], table: String, shown: usize, functions: usize) -> String {
    let lines: Vec<String> = lines.iter().map(|line| printable(line)).collect();
    let more = match functions - shown {
        0 => String::new(),
        more => format!("… and {} more; --limit 0 shows all.\n", units::grouped(more as i64)),
    };
    format!("{}\n\n{table}{more}", lines.join("\n"))
}

pub fn top_table(Top { summary, functions, rows }: &Top) -> String {
    let amount = |value: i64| units::amount(value as f64, &summary.unit);
    let mut columns = vec![("SELF", Right), ("SELF%", Right), ("TOTAL", Right), ("TOTAL%", Right)];
    columns.extend(summary.rate.map(|_| ("TOTAL RATE", Right)));
    columns.push(("FUNCTION", Left));
    let cells = rows.iter().map(|row| {
        let mut cells = vec![
            amount(row.own),
            units::percent(row.self_share),
            amount(row.total),
            units::percent(row.total_share),
        ];
        cells.extend(
            summary.rate.map(|_| units::rate(row.total_rate.unwrap_or(0.0), &summary.rate_unit)),
        );
        cells.push(place(&row.function, row.file.as_deref(), row.line));
        cells
    });
    framed(&summary.lines(), table(&columns, cells), rows.len(), *functions)
}

pub fn diff_table(Diff { base, summary, basis, functions, rows }: &Diff) -> String {
    let columns = [
        ("SELF CHANGE", Right),
        ("BASE SELF", Right),
        ("NOW SELF", Right),
        ("TOTAL CHANGE", Right),
        ("FUNCTION", Left),
    ];
    let cells = rows.iter().map(|row| {
        vec![
            units::change(row.self_change, &basis.unit),
            units::rate(row.base_self as f64 * basis.base_factor, &basis.unit),
            units::rate(row.own as f64 * basis.factor, &basis.unit),
            units::change(row.total_change, &basis.unit),
            place(&row.function, row.file.as_deref(), row.line),
        ]
    });
    framed(&summary.lines_against(base), table(&columns, cells), rows.len(), *functions)
}
