//! The profiles that a round asks for.

use flamelake_schemas::Kind;
use flamelake_schemas::measure::{
    ALLOC_OBJECTS, ALLOC_SPACE, BLOCK_COUNT, BLOCK_DELAY, CPU, GOROUTINES, INUSE_OBJECTS,
    INUSE_SPACE, MUTEX_COUNT, MUTEX_DELAY,
};

pub(crate) struct Endpoint {
    /// Under `/debug/pprof/`.
    pub name: &'static str,
    /// The types that a reply gives by itself, so that a failure can say what is missing.
    pub direct: &'static [(&'static str, Kind)],
    /// The types that come from differencing two replies.
    pub counters: &'static [&'static str],
}

impl Endpoint {
    pub fn is_cpu(&self) -> bool {
        self.name == "profile"
    }
}

/// CPU comes last, so that it does not measure the writing of the others.
pub(crate) const ENDPOINTS: [Endpoint; 5] = [
    Endpoint {
        name: "heap",
        direct: &[(INUSE_OBJECTS, Kind::Gauge), (INUSE_SPACE, Kind::Gauge)],
        counters: &[ALLOC_OBJECTS, ALLOC_SPACE],
    },
    Endpoint { name: "mutex", direct: &[], counters: &[MUTEX_COUNT, MUTEX_DELAY] },
    Endpoint { name: "block", direct: &[], counters: &[BLOCK_COUNT, BLOCK_DELAY] },
    Endpoint { name: "goroutine", direct: &[(GOROUTINES, Kind::Gauge)], counters: &[] },
    Endpoint { name: "profile", direct: &[(CPU, Kind::Delta)], counters: &[] },
];
