//! The etcd inside PD, through its JSON gateway.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;
use serde_json::{Value, json};

use super::pd::{CallError, Member};

/// Keys and their values, in key order.
pub(super) type Pairs = Vec<(String, Vec<u8>)>;

#[derive(Deserialize)]
struct Range {
    #[serde(default)]
    kvs: Vec<Pair>,
}

#[derive(Deserialize)]
struct Pair {
    key: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
struct Lease {
    #[serde(rename = "ID")]
    id: String,
}

/// `prefix` ends in a slash, and `0` is the next byte.
fn span(prefix: &str) -> Value {
    let end = format!("{}0", prefix.trim_end_matches('/'));
    json!({ "key": BASE64.encode(prefix), "range_end": BASE64.encode(end) })
}

impl Member {
    pub async fn range(&self, prefix: &str) -> Result<Pairs, CallError> {
        self.read(span(prefix)).await
    }

    /// The first key under `prefix` that is not before `from`.
    pub async fn first_key(&self, prefix: &str, from: &str) -> Result<Option<String>, CallError> {
        let mut request = span(prefix);
        request["key"] = BASE64.encode(from).into();
        request["keys_only"] = true.into();
        request["limit"] = 1.into();
        let Range { kvs } = self.call("/v3/kv/range", Some(request)).await?;
        let key = kvs.first().and_then(|pair| BASE64.decode(&pair.key).ok());
        Ok(key.map(|key| String::from_utf8_lossy(&key).into_owned()))
    }

    async fn read(&self, request: Value) -> Result<Pairs, CallError> {
        let Range { kvs } = self.call("/v3/kv/range", Some(request)).await?;
        let pair = |Pair { key, value }| {
            Some((String::from_utf8(BASE64.decode(key).ok()?).ok()?, BASE64.decode(value).ok()?))
        };
        Ok(kvs.into_iter().filter_map(pair).collect())
    }

    /// The keys vanish after `life`, unless they are put again.
    pub async fn put_for(
        &self,
        life: Duration,
        pairs: &[(String, String)],
    ) -> Result<(), CallError> {
        let grant = json!({ "TTL": life.as_secs() });
        let Lease { id } = self.call("/v3/lease/grant", Some(grant)).await?;
        for (key, value) in pairs {
            let put =
                json!({ "key": BASE64.encode(key), "value": BASE64.encode(value), "lease": id });
            self.call::<Value>("/v3/kv/put", Some(put)).await?;
        }
        Ok(())
    }

    pub async fn delete(&self, prefix: &str) -> Result<(), CallError> {
        self.call::<Value>("/v3/kv/deleterange", Some(span(prefix))).await.map(drop)
    }
}
