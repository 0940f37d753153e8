//! Sends each question to its module: first to lay out the cells, then for the answer.

use flamelake_api::{Options, Question};

use crate::evidence::Key;
use crate::{Answer, Evidence, Finding, Gathering, Study, changes, gate, leaks, onsets, outliers};

impl Gathering {
    pub fn new(question: Question, study: Study) -> Self {
        let mut keys = vec![Key::default(); study.observations.len()];
        match question {
            Question::Changes | Question::Gate => changes::lay_out(&study, &mut keys),
            Question::Onsets => onsets::lay_out(&study, &mut keys),
            Question::Leaks => leaks::lay_out(&study, &mut keys),
            Question::Outliers => outliers::lay_out(&study, &mut keys),
        }
        Self::with_keys(question, study, keys)
    }
}

impl Evidence {
    pub fn answer(&self, options: &Options) -> Answer {
        let mut answer = match self.question {
            Question::Changes => changes::answer(self, options),
            Question::Onsets => onsets::answer(self, options),
            Question::Leaks => leaks::answer(self, options),
            Question::Outliers => outliers::answer(self, options),
            Question::Gate => gate::answer(self, options),
        };
        let weight = |Finding { size, .. }: &Finding| match self.question {
            // By the part that is sure, or a large function's doubtful swing would hide a regression.
            Question::Changes => size.low.max(-size.high),
            _ => size.change.abs(),
        };
        answer.findings.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        answer
    }
}
