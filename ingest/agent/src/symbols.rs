//! Names the addresses of a jemalloc dump through the target's own symbol route.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use flamelake_formats::jemalloc::{self, Dump};
use flamelake_model::Frame;
use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use crate::client::Http;
use crate::fetch::{Cause, Failure, fetch};
use crate::target::Target;

/// TiKV looks addresses up on the one thread that also serves its metrics.
const ADDRESSES_PER_REQUEST: usize = 512;
/// Past this, a process's names are looked up afresh.
const MAX_CACHED_ADDRESSES: usize = 500_000;

/// The frames of each symbol, once for all the targets that run one build.
#[derive(Clone, Default)]
pub(crate) struct SharedNames(Arc<Mutex<HashMap<u128, Weak<[Frame]>>>>);

impl SharedNames {
    fn frames(&self, symbol: &str) -> Arc<[Frame]> {
        let mut names = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = xxh3_128(symbol.as_bytes());
        if let Some(frames) = names.get(&key).and_then(Weak::upgrade) {
            return frames;
        }
        // Only when it would otherwise grow, so that the sweep costs a constant per entry.
        if names.len() == names.capacity() {
            names.retain(|_, frames| frames.strong_count() > 0);
            let live = names.len();
            names.reserve(live);
        }
        let frames: Arc<[Frame]> = jemalloc::frames(symbol).into();
        names.insert(key, Arc::downgrade(&frames));
        frames
    }
}

/// What one process has said its addresses mean.
pub(crate) struct Symbols {
    shared: SharedNames,
    /// Its memory layout and its start time.
    process: (Option<u64>, Option<i64>),
    known: HashMap<u64, Arc<[Frame]>>,
}

impl Symbols {
    pub fn new(shared: SharedNames) -> Self {
        Self { shared, process: (None, None), known: HashMap::default() }
    }

    pub fn frames_at(&self, address: u64) -> &[Frame] {
        self.known.get(&address).map_or(&[], |frames| frames)
    }

    /// Moves on to the process that wrote `dump`, and says whether it is a new one.
    pub fn follow(&mut self, target: &Target, dump: &Dump) -> bool {
        let process = (dump.layout(), target.started);
        let before = std::mem::replace(&mut self.process, process);
        // Without a layout a restart could go unseen, and old names would be wrong ones.
        if before != process || process.0.is_none() || self.known.len() > MAX_CACHED_ADDRESSES {
            self.known = HashMap::default();
        }
        before.0.is_some() && before.0 != process.0
    }

    /// Asks for the addresses that are new. What it learns before a failure is kept.
    pub async fn resolve(
        &mut self,
        http: &Http,
        target: &Target,
        dump: &Dump,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let mut wanted: Vec<u64> = dump.addresses().into_iter().collect();
        wanted.retain(|address| !self.known.contains_key(address));
        for addresses in wanted.chunks(ADDRESSES_PER_REQUEST) {
            let request = http.client().post(target.url("symbol"));
            let reply =
                match fetch(request.body(jemalloc::symbol_request(addresses)), timeout).await {
                    Ok(reply) => reply,
                    // Binary and offset are then all that can be known.
                    Err(Failure { cause: Cause::Missing, .. }) => return Ok(()),
                    Err(Failure { cause, reason, .. }) => {
                        return Err(Failure::new(cause, format!("looking up symbols: {reason}")));
                    }
                };
            let reply = String::from_utf8_lossy(&reply);
            let named: HashMap<u64, &str> = jemalloc::symbol_reply(&reply).collect();
            for address in addresses {
                let symbol = named.get(address).unwrap_or(&jemalloc::UNKNOWN_SYMBOL);
                self.known.insert(*address, self.shared.frames(symbol));
            }
        }
        Ok(())
    }
}
