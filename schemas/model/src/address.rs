//! Addresses as people type them.

use url::{Host, Url};

/// Reads an HTTP URL. `scheme` is for a text that has none. The error is for a person.
pub fn http_url(text: &str, scheme: &str) -> Result<Url, String> {
    let text = text.trim();
    let whole = if text.contains("://") { text.to_owned() } else { format!("{scheme}://{text}") };
    let url = Url::parse(&whole)
        .map_err(|error| format!("it is not a URL such as http://127.0.0.1:4040: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("the URL must start with http:// or https://".to_owned());
    }
    let place = host_and_port_as_typed(&whole);
    // By the standard, `6060` is the address 0.0.23.172, and `10.0.1` is 10.0.0.1.
    if let Some(Host::Ipv4(address)) = url.host()
        && place.split(':').next() != Some(&address.to_string())
    {
        return Err(format!(
            "{place} has no host name or whole IP address; write HOST:PORT, such as 127.0.0.1:6060"
        ));
    }
    if place.ends_with(':') {
        return Err(format!("{place} lacks its port"));
    }
    // `http:/host` and `http//host` would name the host `http`.
    if matches!(url.host_str(), Some("http" | "https")) && url.port().is_none() {
        return Err("the URL must start with http:// or https://".to_owned());
    }
    Ok(url)
}

fn host_and_port_as_typed(url: &str) -> &str {
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    let authority = after_scheme.split(['/', '?', '#']).next().unwrap_or_default();
    authority.rsplit('@').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_address_is_never_read_as_another_one() {
        for text in [
            "4:",
            "6060",
            "http://6060/debug/pprof",
            ":6060",
            "10.0.1:6060",
            "127.1",
            "0x7f.0.0.1:80",
            "010.0.0.1:80",
            "10.0.0.1.6060",
            "10.0.0.1:",
            "api:",
            "６０６０",
            "u:p@6060",
            "http:/api:80",
            "http//api:80",
            "10.0.0.1:60600000",
        ] {
            assert!(http_url(text, "http").is_err(), "{text}");
        }
    }

    #[test]
    fn a_plain_address_is_read_as_it_stands() {
        for (text, url) in [
            (" 10.0.0.1:6060 ", "http://10.0.0.1:6060/"),
            ("https://u:p@10.0.0.1/a?b=c:", "https://u:p@10.0.0.1/a?b=c:"),
            ("[::1]:80", "http://[::1]/"),
            ("3rd-api", "http://3rd-api/"),
        ] {
            assert_eq!(http_url(text, "http").unwrap().as_str(), url);
        }
    }
}
