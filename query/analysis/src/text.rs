//! Findings as text for a terminal, and as Markdown for a pull request.

use flamelake_api::Question;
use flamelake_render::table::Align::{self, Left, Right};
use flamelake_render::table::{printable, table};
use flamelake_render::units;

use crate::{Finding, Findings, Scope};

impl Finding {
    pub fn change_text(&self, value: f64) -> String {
        match self.change_unit.strip_suffix("/h") {
            Some(unit) => format!("{}/h", units::change(value, unit)),
            None => units::change(value, &self.change_unit),
        }
    }

    /// `code` marks up text that comes from profiles.
    fn cells(&self, question: Question, code: fn(&str) -> String) -> Vec<String> {
        let function = match (&self.function, self.scope) {
            (None, _) => "(the total)".to_owned(),
            (Some(name), Scope::Own) => format!("{} (self)", code(name)),
            (Some(name), Scope::Total) => code(name),
        };
        let mut cells = vec![
            self.change_text(self.size.change),
            format!("{} to {}", self.change_text(self.size.low), self.change_text(self.size.high)),
            units::percent(self.share),
            units::rate(self.size.base, &self.unit),
            units::rate(self.size.now, &self.unit),
        ];
        if matches!(question, Question::Onsets | Question::Leaks) {
            cells.push(self.time.map(units::time).unwrap_or_default());
        }
        if matches!(question, Question::Leaks | Question::Outliers) {
            cells.push(code(
                [&self.service, &self.instance]
                    .map(|name| name.as_deref().unwrap_or_default())
                    .join(" ")
                    .trim_end(),
            ));
        }
        cells.push(function);
        cells
    }
}

fn columns(question: Question) -> Vec<(&'static str, Align)> {
    let (base, more): (_, &[&str]) = match question {
        Question::Changes | Question::Gate => ("Base", &[]),
        Question::Onsets => ("Before", &["Since"]),
        Question::Leaks => ("From", &["Since", "Instance"]),
        Question::Outliers => ("Peers", &["Instance"]),
    };
    let numbers = ["Change", "Interval", "Of total", base, "Now"].map(|name| (name, Right));
    numbers.into_iter().chain(more.iter().chain(&["Function"]).map(|name| (*name, Left))).collect()
}

/// In a code span, where only a backtick and a table's bar mean anything.
pub fn markdown_code(text: &str) -> String {
    format!("`{}`", printable(text).replace('`', "'").replace('|', "\\|"))
}

impl Findings {
    fn context(&self) -> Vec<String> {
        let lines = self
            .base
            .as_ref()
            .map_or_else(|| self.summary.lines(), |base| self.summary.lines_against(base));
        lines.iter().map(|line| printable(line)).collect()
    }

    /// With a server's URL, it ends in the link to the first finding's flame graph.
    pub fn text(&self, server: Option<&str>) -> String {
        let mut text =
            format!("{}\n\n{}\n", self.context().join("\n"), printable(&self.answer.verdict));
        let Some(first) = self.answer.findings.first() else { return text };
        let names: Vec<(String, Align)> = columns(self.question)
            .into_iter()
            .map(|(name, align)| (name.to_uppercase(), align))
            .collect();
        let row = |finding: &Finding| {
            let mut cells = finding.cells(self.question, printable);
            cells
                .last_mut()
                .into_iter()
                .for_each(|last| *last += format!("\n  {}", printable(&finding.note)).trim_end());
            cells
        };
        let names: Vec<(&str, Align)> =
            names.iter().map(|(name, align)| (name.as_str(), *align)).collect();
        text += &format!("\n{}", table(&names, self.answer.findings.iter().map(row)));
        text + &server
            .map(|url| format!("\nThe first, as a flame graph: {url}/{}\n", first.link))
            .unwrap_or_default()
    }

    pub fn markdown(&self, server: Option<&str>) -> String {
        let mut text = format!("### {}\n\n", printable(&self.answer.verdict));
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        if !self.answer.findings.is_empty() {
            let columns = columns(self.question);
            text += &line(columns.iter().map(|(name, _)| (*name).to_owned()).collect());
            text += &line(
                columns
                    .iter()
                    .map(|(_, align)| if *align == Right { "--:" } else { "---" }.to_owned())
                    .collect(),
            );
            for finding in &self.answer.findings {
                let mut cells = finding.cells(self.question, markdown_code);
                let link = server.map(|url| format!(" [flame graph](<{url}/{}>)", finding.link));
                cells
                    .last_mut()
                    .into_iter()
                    .for_each(|last| *last += link.as_deref().unwrap_or_default());
                text += &line(cells);
            }
            text.push('\n');
        }
        // Indented, so that no label's text is taken for markup.
        self.context().iter().fold(text, |text, line| format!("{text}    {line}\n"))
    }
}
