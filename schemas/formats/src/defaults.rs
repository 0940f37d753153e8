//! Where a file was found says whose it is, when the file does not.

use std::collections::BTreeSet;

use flamelake_model::{Labels, UnixNanos};

use crate::names::{Name, Number};

/// What a file's surroundings say about it. The sender, the file and its name all come first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Defaults {
    pub service: Option<String>,
    pub instance: Option<String>,
    pub time: Option<UnixNanos>,
    pub labels: Labels,
    /// What the number that ends its name is, if the files beside it show that.
    pub numbers: Option<Number>,
}

impl Defaults {
    /// For each file of one folder, from the names of them all.
    pub fn among<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let names: Vec<_> = names.into_iter().filter_map(Name::parse).collect();
        let has = |number| names.iter().any(|name| name.number == number);
        // The files of one round share their time. Dashboard draws a number for each.
        let times: BTreeSet<_> = names.iter().filter_map(|name| name.time).collect();
        let some_share = times.len() < names.iter().filter(|name| name.time.is_some()).count();
        let numbers = match (has(Number::Random), has(Number::Time) || some_share) {
            (true, false) => Some(Number::Random),
            (false, true) => Some(Number::Time),
            _ => None,
        };
        Self { numbers, ..Self::default() }
    }
}
