//! The files that were imported.

use flamelake_model::{Kind, UnixNanos};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ImportList {
    /// The last to be imported comes first.
    pub imports: Vec<ImportedFile>,
    /// How many there are before the limit.
    pub count: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ImportedFile {
    pub profile_id: String,
    /// Empty if it was sent without one.
    pub name: String,
    pub service: String,
    pub instance: String,
    pub time: UnixNanos,
    /// The file has no time, so it is filed under its arrival.
    pub time_substituted: bool,
    pub types: Vec<ImportedType>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ImportedType {
    #[serde(rename = "type")]
    pub name: String,
    pub unit: String,
    pub kind: Kind,
    pub total: i64,
}
