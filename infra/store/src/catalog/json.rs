//! A catalog file: a JSON object that ends in its own checksum. No IO.
//!
//! One wrong digit in a block's times would hide it from queries, and nothing else would notice.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::block::FileMeta;
use crate::{FORMAT, StoreError};

fn ending(body: &[u8]) -> String {
    format!(r#","checksum":"{}"}}"#, FileMeta::checksum_of(body))
}

pub fn encode(path: &str, content: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    let mut json = serde_json::to_vec(content).map_err(|error| StoreError::damaged(path, error))?;
    json.pop();
    json.extend(ending(&json).as_bytes());
    Ok(json)
}

pub fn decode<T: DeserializeOwned>(path: &str, json: &[u8]) -> Result<T, StoreError> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let damaged = |error| StoreError::damaged(path, error);
    let Versioned { format } = serde_json::from_slice(json).map_err(damaged)?;
    if format > FORMAT {
        return Err(StoreError::Unusable(format!(
            "the store has format {format}, and this Flamelake reads up to {FORMAT}; upgrade it"
        )));
    }
    let (body, end) = json.split_at(json.len().saturating_sub(ending(b"").len()));
    if end != ending(body).as_bytes() {
        return Err(StoreError::damaged(path, "its checksum is wrong"));
    }
    serde_json::from_slice(json).map_err(damaged)
}

#[cfg(test)]
mod tests {
    use flamelake_model::UnixNanos;

    use super::*;
    use crate::catalog::Commit;

    #[test]
    fn no_changed_byte_goes_unnoticed() {
        let json = encode("c", &Commit::new(UnixNanos(5))).unwrap();
        assert_eq!(decode::<Commit>("c", &json).unwrap().time, UnixNanos(5));
        for at in 0..json.len() {
            let mut changed = json.clone();
            changed[at] ^= 1;
            assert!(decode::<Commit>("c", &changed).is_err(), "byte {at}");
        }
    }
}
