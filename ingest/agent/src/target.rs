//! A program to scrape.

use std::str::FromStr;

use flamelake_schemas::labels::{INSTANCE, LabelError, SERVICE};
use flamelake_schemas::{Labels, Origin};
use url::Url;

const PPROF_PATH: &str = "/debug/pprof";

#[derive(Debug, Clone)]
pub struct Target {
    service: String,
    /// What comes before `/debug/pprof`.
    base: Url,
}

/// Reads an HTTP URL, with or without its scheme.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    match Url::parse(&whole) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err("the URL must start with http:// or https://".to_owned()),
        Err(error) => Err(format!("it is not a URL such as http://127.0.0.1:4040: {error}")),
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pair = text
            .split_once('=')
            .filter(|(service, _)| !service.is_empty() && !service.contains("://"));
        let (service, url) = pair.ok_or("write SERVICE=URL, such as api=http://127.0.0.1:6060")?;
        let mut base = parse_url(url.trim())?;
        // People paste the address of a profile, or of its index page.
        let path = base
            .path()
            .split(PPROF_PATH)
            .next()
            .unwrap_or_default()
            .trim_end_matches('/')
            .to_owned();
        base.set_path(&path);
        base.set_query(None);
        Ok(Self { service: service.trim().to_owned(), base })
    }
}

impl Target {
    fn prefix(&self) -> &str {
        self.base.path().trim_end_matches('/')
    }

    /// The instance is the host and port, with the path when a proxy tells instances apart by it.
    pub(crate) fn origin(&self, shared: &[(String, String)]) -> Result<Origin, LabelError> {
        let host = self.base.host_str().unwrap_or_default();
        let port = self.base.port_or_known_default().unwrap_or_default();
        let mut labels: Labels = shared.iter().cloned().collect();
        labels.insert(SERVICE.to_owned(), self.service.clone());
        labels.insert(INSTANCE.to_owned(), format!("{host}:{port}{}", self.prefix()));
        Origin::from_labels(labels, "", "")
    }

    pub(crate) fn url(&self, endpoint: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{PPROF_PATH}/{endpoint}", self.prefix()));
        url
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_read_as_people_type_it() {
        for (text, instance, url) in [
            ("a=localhost:6060", "localhost:6060", "http://localhost:6060/debug/pprof/heap"),
            ("a=https://h/", "h:443", "https://h/debug/pprof/heap"),
            ("a=http://h:1/debug/pprof/profile?seconds=5", "h:1", "http://h:1/debug/pprof/heap"),
            (
                "a=http://u:p@[::1]:1/pod/7/",
                "[::1]:1/pod/7",
                "http://u:p@[::1]:1/pod/7/debug/pprof/heap",
            ),
        ] {
            let target: Target = text.parse().unwrap();
            assert_eq!(target.origin(&[]).unwrap().instance, instance);
            assert_eq!(target.url("heap").as_str(), url);
        }
        for text in ["localhost:6060", "http://h/?a=b", "=h:1", "a=ftp://h", "a="] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
