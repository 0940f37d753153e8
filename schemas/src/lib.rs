//! What crosses a boundary: the profile model, call trees, the bus record, the settings
//! and orders of agents, and format codecs.
//!
//! Invariant: no IO, no clock, no Arrow types.

pub mod address;
pub mod archive;
pub mod capture;
pub mod checkpoint;
pub mod counters;
pub mod endpoint;
pub mod file;
pub mod fleet;
pub mod folded;
pub mod frame;
mod go_text;
pub mod goroutines;
pub mod jemalloc;
pub mod jfr;
pub mod labels;
pub mod limits;
pub mod measure;
mod names;
pub mod otlp;
mod perf;
pub mod pin;
pub mod pool;
pub mod pprof;
pub mod profile;
pub mod protojson;
pub mod pyroscope;
pub mod record;
mod secret;
pub mod selector;
pub mod settings;
pub mod shards;
mod submission;
mod text;
pub mod time;
pub mod tree;
mod wire;

pub use endpoint::Endpoint;
pub use frame::{Address, Frame, FrameId, Function};
pub use labels::{LabelValue, Labels, Origin, SampleLabels};
pub use measure::{Kind, Measure};
pub use profile::{Profile, ProfileBuilder};
pub use record::{ProfileId, Record, Source, Status};
pub use secret::Secret;
pub use selector::Selector;
pub use time::{Hour, TimeRange, UnixNanos};
pub use tree::{CallTree, NodeId, Tree, TreeBuilder};
pub use wire::{Packing, Payload, WireError};
