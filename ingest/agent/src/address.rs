//! Addresses as people type them. No IO.

use std::str::FromStr;

use flamelake_model::address::http_url;
use flamelake_sampler::Processes;
use url::Url;

pub(crate) const PPROF_PATH: &str = "/debug/pprof";

/// Reads an HTTP URL, with or without its scheme.
pub fn parse_url(text: &str) -> Result<Url, String> {
    http_url(text, "http")
}

/// What comes before `/debug/pprof`. People paste the address of a profile, or of its index page.
pub(crate) fn base_url(text: &str, scheme: &str) -> Result<Url, String> {
    let mut base = http_url(text, scheme)?;
    let path = base.path().split(PPROF_PATH).next().unwrap_or_default();
    let path = path.trim_end_matches('/').to_owned();
    base.set_path(&path);
    base.set_query(None);
    base.set_fragment(None);
    Ok(base)
}

pub(crate) fn host_and_port(url: &Url) -> String {
    let port = url.port_or_known_default().unwrap_or_default();
    format!("{}:{port}", url.host_str().unwrap_or_default())
}

/// `SERVICE=URL`. Its scheme may still depend on whether there is a CA.
#[derive(Debug, Clone)]
pub struct StaticTarget {
    pub(crate) service: String,
    pub(crate) address: String,
}

impl FromStr for StaticTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pair = text.split_once('=').filter(|(service, _)| is_name(service));
        let (service, url) = pair.ok_or("write SERVICE=URL, such as api=http://127.0.0.1:6060")?;
        parse_url(url)?;
        Ok(Self { service: service.trim().to_owned(), address: url.to_owned() })
    }
}

/// `SERVICE=NAME`, `SERVICE=PID` or `SERVICE=CGROUP`.
#[derive(Debug, Clone)]
pub struct ProcessTarget {
    pub(crate) service: String,
    pub(crate) processes: Processes,
}

impl FromStr for ProcessTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pair = text.split_once('=').filter(|(service, _)| is_name(service));
        let (service, processes) =
            pair.ok_or("write SERVICE=NAME, SERVICE=PID or SERVICE=CGROUP, such as db=postgres")?;
        Ok(Self { service: service.trim().to_owned(), processes: processes.parse()? })
    }
}

fn is_name(text: &str) -> bool {
    !text.trim().is_empty() && !text.contains("://")
}

/// `[CLUSTER=]ADDR`, or several addresses with commas, as TiDB's own `--path` takes them.
#[derive(Debug, Clone)]
pub struct InCluster {
    pub cluster: Option<String>,
    pub(crate) addresses: Vec<String>,
}

impl FromStr for InCluster {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (cluster, addresses) = match text.split_once('=').filter(|(name, _)| is_name(name)) {
            Some((name, addresses)) => (Some(name.trim().to_owned()), addresses),
            None => (None, text),
        };
        let with_port = |address: &str| {
            let url = parse_url(address)?;
            match url.port().is_some() || address.contains("://") || address.ends_with(":80") {
                true => Ok(address.trim().to_owned()),
                false => Err(format!("write HOST:PORT, such as {}:2379", address.trim())),
            }
        };
        Ok(Self {
            cluster,
            addresses: addresses.split(',').map(with_port).collect::<Result<_, _>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_needs_a_service_and_an_http_address() {
        for text in ["localhost:6060", "http://h/?a=b", "=h:1", "a=ftp://h", "a="] {
            assert!(text.parse::<StaticTarget>().is_err(), "{text}");
        }
    }

    #[test]
    fn pd_is_read_with_or_without_a_name() {
        let read = |text: &str| text.parse().map(|pd: InCluster| (pd.cluster, pd.addresses.len()));
        assert_eq!(read("https://pd:2379"), Ok((None, 1)));
        assert_eq!(read("prod=a:2379, [::1]:2379"), Ok((Some("prod".into()), 2)));
        assert_eq!(read("prod=pd"), Err("write HOST:PORT, such as pd:2379".into()));
    }
}
