//! Where a file was found says whose it is, when the file does not.

use flamelake_model::{Labels, UnixNanos};

use crate::names::{Name, Number};

/// What a file's surroundings say about it. The sender, the file and its name all come first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Defaults {
    pub service: Option<String>,
    pub instance: Option<String>,
    pub time: Option<UnixNanos>,
    pub labels: Labels,
    /// The number that ends its name is TiDB Dashboard's random one, however like a time it looks.
    pub random_names: bool,
}

impl Defaults {
    /// For each file of one folder, from the names of them all.
    pub fn among<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let numbers: Vec<_> = names.into_iter().filter_map(Name::parse).map(|n| n.number).collect();
        let random_names = numbers.contains(&Number::Random) && !numbers.contains(&Number::Time);
        Self { random_names, ..Self::default() }
    }
}
