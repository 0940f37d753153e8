//! The functions that this process has met lately.
//!
//! A program's profiles name the same functions again and again. Sharing them spares each profile
//! its strings, and lets a tree know a frame by its pointer. It changes no result.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::Function;

/// Past this, it starts anew.
const MAX_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 250;

#[derive(Default)]
struct Pool {
    functions: HashMap<Key, Arc<Function>>,
    bytes: usize,
}

static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);

/// A hash of all that a function is made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(u128);

/// Formats make different functions of the same texts.
#[derive(Clone, Copy)]
pub enum Spelling {
    Pprof,
    Ours,
}

pub fn text_hash(text: &[u8]) -> u128 {
    xxh3_128(text)
}

impl Key {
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
) -> Result<Vec<Arc<Function>>, E> {
    let lock = || POOL.lock().unwrap_or_else(PoisonError::into_inner);
    let known: Vec<_> = {
        let pool = lock();
        keys.iter().map(|key| pool.functions.get(key.as_ref()?).cloned()).collect()
    };
    let or_new = |(at, known): (usize, Option<Arc<Function>>)| {
        let (None, Some(key)) = (&known, keys[at]) else {
            return known.map_or_else(|| make(at).map(Arc::new), Ok);
        };
        let new = Arc::new(make(at)?);
        let mut pool = lock();
        pool.bytes += ENTRY_BYTES + new.text_bytes();
        if pool.bytes > MAX_BYTES {
            *pool = Pool::default();
            return Ok(new);
        }
        Ok(pool.functions.entry(key).or_insert(new).clone())
    };
    known.into_iter().enumerate().map(or_new).collect()
}

/// Functions that have only these names.
pub fn named(names: &[&str]) -> Vec<Arc<Function>> {
    let none = text_hash(b"");
    let key =
        |name: &&str| Some(Key::new(Spelling::Ours, [text_hash(name.as_bytes()), none, none], 0));
    let make = |at: usize| Ok(Function { name: names[at].to_owned(), ..Function::default() });
    let Ok::<_, std::convert::Infallible>(functions) =
        share(&Vec::from_iter(names.iter().map(key)), make);
    functions
}
