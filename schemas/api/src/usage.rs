//! The settings, and what they cost in storage.

use flamelake_model::UnixNanos;
use flamelake_model::settings::Settings;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SettingsStatus {
    #[serde(flatten)]
    pub settings: Settings,
    pub usage: Usage,
    /// For a person.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// All live files.
    pub stored_bytes: u64,
    /// Scheduled and pushed profiles, with their rollups.
    pub continuous_bytes: u64,
    /// What is left of those that have expired.
    #[serde(default)]
    #[schema(required = true)]
    pub history_bytes: u64,
    pub capture_bytes: u64,
    pub import_bytes: u64,
    #[serde(default)]
    #[schema(required = true)]
    pub symbol_bytes: u64,
    /// What the budget never deletes: captures, imports, symbols and pinned windows.
    #[serde(default)]
    #[schema(required = true)]
    pub kept_bytes: u64,
    /// Files that a merge has replaced, which are deleted after a few minutes.
    pub replaced_bytes: u64,
    /// The oldest scheduled or pushed profile.
    pub oldest: Option<UnixNanos>,
    /// The first hour of history.
    #[serde(default)]
    #[schema(required = true)]
    pub history_from: Option<UnixNanos>,
    /// At the present interval, from the last three sealed hours. Null until a whole hour is sealed.
    pub bytes_per_day: Option<u64>,
}
