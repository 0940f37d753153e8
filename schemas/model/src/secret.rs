//! A token or password, which nothing prints by accident.

use std::fmt;
use std::str::FromStr;

#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl FromStr for Secret {
    type Err = &'static str;

    /// A secret that is read from a file usually ends in a newline. An empty one is usually a
    /// variable that was not set, and must not open a server.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim_end_matches(['\r', '\n']) {
            "" => Err("it is empty"),
            text => Ok(Self(text.to_owned())),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}
