//! A window that retention spares.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::UnixNanos;

pub const MAX_PINS: usize = 1000;
pub const MAX_NOTE_BYTES: usize = 2000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Pin {
    pub id: String,
    pub note: String,
    /// Every type and instance of the services that it matches is kept.
    pub select: String,
    pub from: UnixNanos,
    pub to: UnixNanos,
    pub created: UnixNanos,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PinList {
    /// Oldest first.
    pub pins: Vec<Pin>,
}
