//! The pprof protobuf format, as `go tool pprof` reads it.

mod decode;
mod encode;
mod entries;
mod json;
pub mod proto;
mod symbols;

#[cfg(test)]
mod tests;

pub use decode::decode;
pub use encode::{encode, message};
