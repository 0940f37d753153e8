//! The labels that Pyroscope's Java SDK sends beside a recording, whose events hold only their ids.

use flamelake_model::limits::within;
use foldhash::HashMap;
use prost::Message;

use crate::JfrError;

const MAX_CONTEXTS_BYTES: usize = 16 << 20;

/// On the wire each of these lists is a map.
#[derive(Message)]
pub struct Snapshot {
    #[prost(message, repeated, tag = "1")]
    pub contexts: Vec<ContextEntry>,
    #[prost(message, repeated, tag = "2")]
    pub strings: Vec<StringEntry>,
}

#[derive(Message)]
pub struct ContextEntry {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(message, required, tag = "2")]
    pub context: Context,
}

#[derive(Message)]
pub struct Context {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<LabelEntry>,
}

#[derive(Message)]
pub struct LabelEntry {
    #[prost(int64, tag = "1")]
    pub name: i64,
    #[prost(int64, tag = "2")]
    pub value: i64,
}

#[derive(Message)]
pub struct StringEntry {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(string, tag = "2")]
    pub text: String,
}

#[derive(Default)]
pub struct Contexts {
    labels: HashMap<i64, Vec<LabelEntry>>,
    strings: HashMap<i64, String>,
}

impl Contexts {
    pub fn decode(bytes: &[u8]) -> Result<Self, JfrError> {
        within(bytes.len(), MAX_CONTEXTS_BYTES, "bytes in the labels part")?;
        let snapshot = Snapshot::decode(bytes).map_err(|e| JfrError::Contexts(e.to_string()))?;
        let mut contexts = Self::default();
        for StringEntry { id, text } in snapshot.strings {
            contexts.strings.insert(id, text);
        }
        for ContextEntry { id, context } in snapshot.contexts {
            let mut ids = context.labels.iter().flat_map(|label| [label.name, label.value]);
            if let Some(id) = ids.find(|id| !contexts.strings.contains_key(id)) {
                return Err(JfrError::Contexts(format!("it lacks string {id}")));
            }
            contexts.labels.insert(id, context.labels);
        }
        Ok(contexts)
    }

    /// None for an unknown id: the SDK forgets a context once it has sent it closed.
    pub fn labels(&self, id: i64) -> impl Iterator<Item = (&str, &str)> {
        let labels = self.labels.get(&id).into_iter().flatten();
        labels.map(|label| (self.string(label.name), self.string(label.value)))
    }

    pub fn string(&self, id: i64) -> &str {
        self.strings.get(&id).map_or("", String::as_str)
    }
}
