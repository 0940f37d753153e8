//! What agents have collected, seen the way it was collected: by target, round and capture.

pub mod captures;
pub mod files;
pub mod rounds;
pub mod targets;
pub mod usage;
