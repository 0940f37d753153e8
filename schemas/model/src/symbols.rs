//! What senders and the store say to each other about the symbols of native code.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// In one request.
pub const MAX_OFFERS: usize = 1000;

/// How much a binary's symbols tell. A richer upload replaces a poorer one, never the reverse.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    prost::Enumeration,
)]
#[serde(rename_all = "snake_case")]
pub enum Richness {
    /// A stripped file has at most the functions that it exports.
    Exports = 0,
    /// Every function, from `.symtab` or MiniDebugInfo.
    Functions = 1,
    /// Functions, lines and inlined calls of Go code, from Go's own table.
    GoLines = 2,
    /// Functions, lines and inlined calls, from DWARF.
    Lines = 3,
}

impl Richness {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Exports => "exported functions only",
            Self::Functions => "functions",
            Self::GoLines => "Go's functions and lines",
            Self::Lines => "functions and lines",
        }
    }
}

/// A binary that a sender could upload.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Offer {
    /// Its GNU build id, Go build id and file hash, as far as it has them.
    pub ids: Vec<String>,
    pub richness: Richness,
    /// Otherwise it is wanted only once a stored profile has addresses in it.
    pub is_needed: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Offers {
    pub offers: Vec<Offer>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct WantedOffers {
    /// For each offer, whether to upload it now.
    pub wanted: Vec<bool>,
}
