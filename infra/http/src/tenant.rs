//! The header by which Pyroscope's clients name their tenant. It sorts profiles, and guards nothing.

use axum::http::{HeaderMap, HeaderName};

use crate::ApiError;

pub const HEADER: HeaderName = HeaderName::from_static("x-scope-orgid");
/// What clients send where there are no tenants.
const ANONYMOUS: &str = "anonymous";

/// The tenants that a query reads, written `a|b`. The empty name stands for profiles that have none.
pub fn to_read(headers: &HeaderMap) -> Result<Vec<String>, ApiError> {
    let mut values = headers.get_all(HEADER).iter();
    let (first, second) = (values.next(), values.next());
    if second.is_some() {
        return Err(ApiError::invalid("send X-Scope-OrgID once"));
    }
    let text = str::from_utf8(first.map(|value| value.as_bytes()).unwrap_or_default())
        .map_err(|_| ApiError::invalid("X-Scope-OrgID is not UTF-8"))?;
    let name = |name: &str| if name == ANONYMOUS { String::new() } else { name.to_owned() };
    Ok(text.split('|').map(str::trim).map(name).collect())
}

/// The tenant of an upload, if it has one.
pub fn to_write(headers: &HeaderMap) -> Result<Option<String>, ApiError> {
    match <[String; 1]>::try_from(to_read(headers)?) {
        Ok([only]) => Ok(Some(only).filter(|name| !name.is_empty())),
        Err(_) => {
            Err(ApiError::invalid("X-Scope-OrgID names several tenants, and a profile has one"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(values: &[&str]) -> HeaderMap {
        values.iter().map(|value| (HEADER, value.parse().unwrap())).collect()
    }

    #[test]
    fn a_query_may_name_several_tenants_and_an_upload_one() {
        assert_eq!(to_read(&headers(&[])).unwrap(), [""]);
        assert_eq!(to_read(&headers(&["a | anonymous"])).unwrap(), ["a", ""]);
        assert_eq!(to_write(&headers(&["anonymous"])).unwrap(), None);
        assert_eq!(to_write(&headers(&["a"])).unwrap().unwrap(), "a");
        assert!(to_write(&headers(&["a|b"])).is_err() && to_read(&headers(&["a", "b"])).is_err());
    }
}
