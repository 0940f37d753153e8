//! Attributes as text, and a resource's attributes as the labels of an instance.

use std::borrow::Cow;

use flamelake_model::Labels;
use flamelake_model::labels::{CLUSTER, INSTANCE, SERVICE};
use flamelake_model::limits::{MAX_LABEL_VALUE_BYTES, MAX_LABELS, MAX_NAME_BYTES};

use super::OtlpError;
use super::dictionary::Tables;
use super::json::hex;
use super::proto::{AnyValue, KeyValue, Resource, Value};

pub const SERVICE_NAME: &str = "service.name";
pub const EXECUTABLE_NAME: &str = "process.executable.name";

/// Kept first when there are too many, since they tell instances apart.
const IDENTIFYING: [&str; 9] = [
    INSTANCE,
    CLUSTER,
    "pod",
    "host",
    "hostname",
    "host.name",
    "container.id",
    "process.pid",
    EXECUTABLE_NAME,
];
const IDENTIFYING_PREFIXES: [&str; 3] = ["service.", "k8s.", "deployment."];

/// The items of a list are joined by commas, as several values of a sample label are.
pub fn text<'a>(tables: &Tables<'a>, value: &'a AnyValue) -> Result<Cow<'a, [u8]>, OtlpError> {
    let text: Cow<'_, [u8]> = match &value.value {
        None => Cow::default(),
        Some(Value::TextIndex(index)) => return tables.string(*index).map(Cow::from),
        Some(Value::Text(text)) => text.into(),
        Some(Value::Bool(value)) => value.to_string().into_bytes().into(),
        Some(Value::Int(value)) => value.to_string().into_bytes().into(),
        Some(Value::Double(value)) => value.to_string().into_bytes().into(),
        Some(Value::Bytes(bytes)) => {
            tables.charge_text(bytes.len())?;
            hex(bytes).into_bytes().into()
        }
        Some(Value::Array(array)) => {
            let items = array.values.iter().map(|item| text(tables, item));
            items.collect::<Result<Vec<_>, _>>()?.join(&b',').into()
        }
        Some(Value::List(list)) => {
            let pair = |pair| Ok([key(tables, pair)?, &text(tables, &pair.value)?].join(&b'='));
            let items: Result<Vec<_>, OtlpError> = list.values.iter().map(pair).collect();
            items?.join(&b',').into()
        }
    };
    tables.charge_text(text.len()).map(|()| text)
}

fn key<'a>(tables: &Tables<'a>, pair: &'a KeyValue) -> Result<&'a [u8], OtlpError> {
    match pair.key.as_bytes() {
        [] => tables.string(pair.key_strindex),
        key => tables.charge_text(key.len()).map(|()| key),
    }
}

/// Labels that `Origin::from_labels` accepts, with `service` only if the resource names one.
pub fn resource_labels(tables: &Tables<'_>, resource: &Resource) -> Result<Labels, OtlpError> {
    let mut labels = Labels::new();
    for pair in &resource.attributes {
        let name = String::from_utf8_lossy(key(tables, pair)?);
        let value = label_value(&text(tables, &pair.value)?);
        let fit = (1..=MAX_NAME_BYTES).contains(&name.len())
            && !name.starts_with("__")
            && !name.contains(char::is_control);
        if fit && name != SERVICE && !value.is_empty() {
            labels.insert(name.into_owned(), value);
        }
    }
    let service = labels.remove(SERVICE_NAME);
    let mut pairs: Vec<_> = labels.into_iter().collect();
    pairs.sort_by_key(|(name, _)| {
        let names_instance = matches!(name.as_str(), "service.instance.id" | "k8s.pod.name");
        let prefixed = IDENTIFYING_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        (!(names_instance || IDENTIFYING.contains(&name.as_str())), !prefixed)
    });
    pairs.truncate(MAX_LABELS);
    Ok(pairs.into_iter().chain(service.map(|name| (SERVICE.to_owned(), name))).collect())
}

/// With spaces for control characters, and ending in `…` if it had to be cut.
pub fn label_value(bytes: &[u8]) -> String {
    let head = &bytes[..bytes.len().min(2 * MAX_LABEL_VALUE_BYTES + 4)];
    let mut value = String::from_utf8_lossy(head).replace(char::is_control, " ");
    if value.len() > MAX_LABEL_VALUE_BYTES {
        value.truncate(value.floor_char_boundary(MAX_LABEL_VALUE_BYTES - '…'.len_utf8()));
        value.push('…');
    }
    value
}
