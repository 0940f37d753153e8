//! The questions that findings answer.

use crate::query::{Pattern, Per, Selection, StackFilter};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Changes,
    Onsets,
    Leaks,
    Outliers,
    Gate,
}

impl Question {
    /// Its command, its route and its SQL function.
    pub fn name(self) -> &'static str {
        match self {
            Self::Changes => "changes",
            Self::Onsets => "onsets",
            Self::Leaks => "leaks",
            Self::Outliers => "outliers",
            Self::Gate => "gate",
        }
    }

    pub fn has_baseline(self) -> bool {
        matches!(self, Self::Changes | Self::Gate)
    }
}

#[derive(Debug, Clone)]
pub struct Options {
    /// As a share of the baseline's total: the least that is worth a finding, or that fails a gate.
    pub threshold: f64,
    /// For changes and onsets: this whole name alone, whatever its size.
    pub function: Option<String>,
    /// For changes: only what the code costs counts. Work that has moved to another function is no
    /// change, nor is work that has grown with its traffic while other work stayed as it was.
    pub judges_code: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { threshold: 0.01, function: None, judges_code: false }
    }
}

#[derive(Debug, Clone)]
pub struct Inquiry {
    pub question: Question,
    pub selection: Selection,
    /// For the questions that have one.
    pub base: Option<Selection>,
    pub filter: StackFilter,
    /// Compare each profile's totals, not rates.
    pub absolute: bool,
    pub per: Per,
    /// These frames are left out, and their own values go to their callers.
    pub hide: Vec<Pattern>,
    pub options: Options,
    pub limit: usize,
}
