//! The profile model, call trees, the bus record, and the settings and orders of agents.
//!
//! Invariant: no IO, no clock, no Arrow types.

pub mod address;
mod build_id;
pub mod capture;
pub mod checkpoint;
pub mod counters;
pub mod endpoint;
pub mod feature;
pub mod fleet;
pub mod frame;
mod generated_names;
mod ids;
pub mod labels;
pub mod limits;
pub mod measure;
pub mod pin;
pub mod pool;
pub mod profile;
pub mod record;
mod secret;
pub mod selector;
pub mod settings;
pub mod shards;
pub mod symbols;
pub mod time;
pub mod tree;
pub mod watch;
mod wire;

pub use build_id::BuildId;
pub use endpoint::Endpoint;
pub use frame::{Address, AddressBase, Frame, FrameId, Function};
pub use labels::{LabelValue, Labels, Origin, SampleLabels};
pub use measure::{Kind, Measure};
pub use profile::{Profile, ProfileBuilder};
pub use record::{ProfileId, Record, Source, Status};
pub use secret::Secret;
pub use selector::Selector;
pub use time::{Hour, TimeRange, UnixNanos};
pub use tree::{CallTree, NodeId, Tree, TreeBuilder};
pub use wire::{Packing, Payload, WireError};
