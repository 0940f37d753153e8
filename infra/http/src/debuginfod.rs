//! A client of debuginfod servers. A request tells the server what you run, so there is no default one.

use std::time::Duration;

use reqwest::{Client, Response, StatusCode};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server may have to unpack a large package first.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct Debuginfod {
    client: Client,
    servers: Vec<Url>,
}

#[derive(Debug, Clone, Copy)]
pub enum Artifact<'a> {
    DebugFile,
    Executable,
    /// By the path that the debug file has for it.
    Source(&'a str),
}

/// `None` unless the id is a GNU build id.
fn url_of(server: &Url, build_id: &str, artifact: Artifact<'_>) -> Option<Url> {
    let is_hex = build_id.bytes().all(|digit| digit.is_ascii_hexdigit());
    let mut url = Some(server.clone()).filter(|_| is_hex && (2..=256).contains(&build_id.len()))?;
    let mut parts = Vec::new();
    match artifact {
        Artifact::DebugFile => parts.push("debuginfo"),
        Artifact::Executable => parts.push("executable"),
        Artifact::Source(path) => {
            // Resolved here, so that `..` cannot lead to the server's other routes.
            for part in path.split('/').filter(|part| !["", "."].contains(part)) {
                if part == ".." { _ = parts.pop() } else { parts.push(part) }
            }
            parts.insert(0, "source");
        }
    }
    url.path_segments_mut().ok()?.pop_if_empty().extend(["buildid", build_id]).extend(parts);
    Some(url)
}

impl Debuginfod {
    /// `None` without servers.
    pub fn new(servers: Vec<Url>) -> reqwest::Result<Option<Self>> {
        if servers.is_empty() {
            return Ok(None);
        }
        let builder =
            Client::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(SILENCE_TIMEOUT);
        Ok(Some(Self { client: builder.build()?, servers }))
    }

    /// The reply of the first server that has it. An error only if none has, and one failed.
    pub async fn get(
        &self,
        build_id: &str,
        artifact: Artifact<'_>,
    ) -> reqwest::Result<Option<Response>> {
        let mut outcome = Ok(None);
        for url in self.servers.iter().filter_map(|server| url_of(server, build_id, artifact)) {
            match self.client.get(url).send().await.and_then(Response::error_for_status) {
                Ok(reply) => return Ok(Some(reply)),
                Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => {}
                // A URL may hold a password.
                Err(error) => outcome = Err(error.without_url()),
            }
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_a_profile_chooses_another_route() {
        let server = "http://d/base/".parse().unwrap();
        let path = |id, artifact| {
            url_of(&server, id, artifact).map(|url| url[url::Position::BeforePath..].to_owned())
        };
        assert_eq!(path("ab", Artifact::DebugFile).unwrap(), "/base/buildid/ab/debuginfo");
        assert_eq!(path("../x", Artifact::DebugFile), None);
        let source = Artifact::Source("/src/./../../../metrics?a#b");
        assert_eq!(path("ab", source).unwrap(), "/base/buildid/ab/source/metrics%3Fa%23b");
    }
}
