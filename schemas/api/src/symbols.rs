//! The stored symbols of native code.

use flamelake_model::UnixNanos;
use flamelake_model::symbols::Richness;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The symbols of one binary.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct StoredSymbols {
    /// Of the binary's file.
    pub name: String,
    /// All by which a profile may call it, best first.
    pub ids: Vec<String>,
    pub richness: Richness,
    /// In the store.
    pub bytes: u64,
    pub uploaded: UnixNanos,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SymbolList {
    /// Newest first.
    pub symbols: Vec<StoredSymbols>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SymbolReceipt {
    /// What the store has now.
    pub stored: StoredSymbols,
    /// It had as much already.
    pub stored_before: bool,
    /// For a person.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct SymbolReport {
    pub binaries: Vec<SymbolReceipt>,
    /// Each file that gave no symbols, with the reason.
    pub refused: Vec<String>,
}
