//! The functions that this process has met lately.
//!
//! A program's profiles name the same functions again and again. Sharing them spares each profile
//! its strings, and lets a tree know a frame by its pointer. It changes no result.

use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::{Frame, Function, generated_names};

/// Past this, it starts anew.
const MAX_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 250;
/// Past this, they start anew. Each takes about 250 bytes at most.
const MAX_FINGERPRINTS: usize = 50_000;

#[derive(Default)]
struct Pool {
    functions: HashMap<Key, Shared>,
    bytes: usize,
}

static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);

/// A function, with what would otherwise be worked out for each of its frames.
#[derive(Clone)]
pub struct Shared {
    function: Arc<Function>,
    /// Under its lasting name, if its own is made anew in each process.
    renamed: Option<Arc<Function>>,
}

impl Shared {
    pub fn new(function: Arc<Function>) -> Self {
        let renamed = generated_names::lasting(&function.name)
            .map(|name| Arc::new(Function { name, ..Function::clone(&function) }));
        Self { function, renamed }
    }

    /// As its file names it.
    #[inline]
    pub fn function(&self) -> &Arc<Function> {
        &self.function
    }

    /// As a profile names it.
    #[inline]
    pub(crate) fn lasting(&self) -> &Arc<Function> {
        self.renamed.as_ref().unwrap_or(&self.function)
    }

    fn memory_bytes(&self) -> usize {
        let both = self.renamed.iter().chain([&self.function]);
        both.map(|function| ENTRY_BYTES + function.text_bytes()).sum()
    }
}

/// A hash of all that a function is made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(u128);

/// Formats make different functions of the same texts.
#[derive(Clone, Copy)]
pub enum Spelling {
    Pprof,
    Ours,
}

#[inline]
pub fn text_hash(text: &[u8]) -> u128 {
    xxh3_128(text)
}

impl Key {
    #[inline]
    pub fn new(spelling: Spelling, [name, system_name, file]: [u128; 3], start_line: i64) -> Self {
        let parts = [name, system_name, file, start_line as u128].map(u128::to_le_bytes);
        Self(xxh3_128_with_seed(parts.as_flattened(), spelling as u64))
    }
}

/// A function for each key. `make` is given the position of each that is new, and one without a key
/// is never shared.
pub fn share<E>(
    keys: &[Option<Key>],
    mut make: impl FnMut(usize) -> Result<Function, E>,
) -> Result<Vec<Shared>, E> {
    let lock = || POOL.lock().unwrap_or_else(PoisonError::into_inner);
    let known: Vec<_> = {
        let pool = lock();
        keys.iter().map(|key| pool.functions.get(key.as_ref()?).cloned()).collect()
    };
    let or_new = |(at, known): (usize, Option<Shared>)| {
        if let Some(known) = known {
            return Ok(known);
        }
        let new = Shared::new(Arc::new(make(at)?));
        let Some(key) = keys[at] else { return Ok(new) };
        let mut pool = lock();
        pool.bytes += new.memory_bytes();
        if pool.bytes > MAX_BYTES {
            *pool = Pool::default();
            return Ok(new);
        }
        Ok(pool.functions.entry(key).or_insert(new).clone())
    };
    known.into_iter().enumerate().map(or_new).collect()
}

/// By the function's address, the line and whether it is inlined. The `Weak` keeps the address from
/// being used again, and the function from being changed in place.
type Fingerprints = HashMap<(usize, i64, bool), (u64, Weak<Function>)>;

/// Each frame's [`Frame::fingerprint`], which takes longer to work out than to look up.
pub(crate) fn fingerprints(frames: &[Frame]) -> Vec<u64> {
    static KNOWN: LazyLock<Mutex<Fingerprints>> = LazyLock::new(Mutex::default);
    // Waiting for another thread would take longer still.
    let Ok(mut known) = KNOWN.try_lock() else {
        return frames.iter().map(Frame::fingerprint).collect();
    };
    let mut fingerprints = Vec::with_capacity(frames.len());
    for frame in frames {
        let key = (Arc::as_ptr(&frame.function).addr(), frame.line, frame.inlined);
        if let Some((fingerprint, _)) = known.get(&key) {
            fingerprints.push(*fingerprint);
            continue;
        }
        let fingerprint = frame.fingerprint();
        fingerprints.push(fingerprint);
        // A function that nothing else holds is not in the pool, and will not come again.
        if Arc::strong_count(&frame.function) > 1 {
            if known.len() == MAX_FINGERPRINTS {
                known.clear();
            }
            known.insert(key, (fingerprint, Arc::downgrade(&frame.function)));
        }
    }
    fingerprints
}

/// Functions that have only these names.
pub fn named(names: &[&str]) -> Vec<Arc<Function>> {
    let none = text_hash(b"");
    let key =
        |name: &&str| Some(Key::new(Spelling::Ours, [text_hash(name.as_bytes()), none, none], 0));
    let make = |at: usize| Ok(Function { name: names[at].to_owned(), ..Function::default() });
    let Ok::<_, std::convert::Infallible>(functions) =
        share(&Vec::from_iter(names.iter().map(key)), make);
    functions.into_iter().map(|shared| shared.function).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_function_gets_a_new_fingerprint() {
        let mut frame = Frame::named("before");
        fingerprints(&[frame.clone()]);
        Arc::make_mut(&mut frame.function).name = "after".to_owned();
        let frames = [frame.clone(), Frame { line: 1, ..frame.clone() }, frame];
        assert_eq!(fingerprints(&frames), frames.each_ref().map(Frame::fingerprint));
    }

    #[test]
    fn a_generated_name_is_kept_beside_its_lasting_one() {
        let shared = Shared::new(Frame::named("jdk.proxy2.$Proxy71.find").function);
        assert_eq!(shared.function().name, "jdk.proxy2.$Proxy71.find");
        assert_eq!(shared.lasting().name, "jdk.proxy.$Proxy.find");
    }
}
