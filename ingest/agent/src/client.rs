//! The one HTTP client behind every request to PD and to targets.

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use flamelake_process::root_cause;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Identity, Response};

use crate::args::TlsArgs;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const QUOTED_BYTES: usize = 200;

/// The CA, the certificate and the key.
type Pems = [Option<Vec<u8>>; 3];

#[derive(Clone)]
pub(crate) struct Http {
    files: Arc<[Option<PathBuf>; 3]>,
    current: Arc<RwLock<(Pems, Client)>>,
}

impl Http {
    pub fn new(
        TlsArgs { cluster_ca, cluster_cert, cluster_key }: &TlsArgs,
    ) -> anyhow::Result<Self> {
        ensure!(
            cluster_cert.is_some() == cluster_key.is_some(),
            "--cluster-cert and --cluster-key go together"
        );
        let files = [cluster_ca, cluster_cert, cluster_key].map(Clone::clone);
        let pems = read(&files)?;
        let client = build(&pems)?;
        Ok(Self { files: Arc::new(files), current: Arc::new(RwLock::new((pems, client))) })
    }

    /// For an address that names none.
    pub fn scheme(&self) -> &'static str {
        if self.files.iter().any(Option::is_some) { "https" } else { "http" }
    }

    pub fn client(&self) -> Client {
        self.current.read().unwrap_or_else(PoisonError::into_inner).1.clone()
    }

    /// Takes up renewed certificates. After a failure the old ones stay in use.
    pub fn reload(&self) -> anyhow::Result<()> {
        let pems = read(&self.files)?;
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        if current.0 != pems {
            current.1 = build(&pems)?;
            current.0 = pems;
            tracing::info!("the renewed certificates are in use");
        }
        Ok(())
    }
}

fn read(files: &[Option<PathBuf>; 3]) -> anyhow::Result<Pems> {
    let read = |path: &Path| {
        let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).to_vec())
    };
    let [ca, cert, key] = files.each_ref().map(|path| path.as_deref().map(read).transpose());
    Ok([ca?, cert?, key?])
}

fn build([ca, cert, key]: &Pems) -> anyhow::Result<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("flamelake-agent/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(Policy::none())
        .no_proxy()
        // TiDB hands all else on its status port to gRPC.
        .http1_only()
        // A kept connection that the target has closed would fail a scrape.
        .pool_max_idle_per_host(0);
    if let Some(ca) = ca {
        let roots = Certificate::from_pem_bundle(ca).unwrap_or_default();
        ensure!(!roots.is_empty(), "--cluster-ca holds no PEM certificate");
        builder =
            roots.into_iter().fold(builder.tls_built_in_root_certs(false), |builder, root| {
                builder.add_root_certificate(root)
            });
    }
    if let (Some(cert), Some(key)) = (cert, key) {
        let Ok(identity) = Identity::from_pem(&[cert, &b"\n"[..], key].concat()) else {
            bail!(
                "--cluster-cert and --cluster-key must hold a PEM certificate and its unencrypted key"
            );
        };
        builder = builder.identity(identity);
    }
    builder.build().map_err(|error| {
        anyhow::anyhow!("cannot use the cluster's certificates: {}", root_cause(&error))
    })
}

/// At most `limit` bytes of it.
pub(crate) async fn body(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    body.truncate(limit);
    Ok(body)
}

/// A refusal's status, and the start of what it says.
pub(crate) async fn refusal(response: Response) -> String {
    let status = response.status();
    let text = body(response, QUOTED_BYTES).await.unwrap_or_default();
    match String::from_utf8_lossy(&text).replace(char::is_control, " ").trim() {
        // The start of an error page is only markup.
        text if text.is_empty() || text.starts_with('<') => format!("HTTP {status}"),
        text => format!("HTTP {status}: {text}"),
    }
}

/// Why a request got no answer, with the remedy where the cause alone would puzzle.
pub(crate) fn explain(error: reqwest::Error, waited: Duration) -> String {
    let (is_connect, is_timeout) = (error.is_connect(), error.is_timeout());
    let cause = root_cause(&error.without_url());
    let remedies = [
        ("UnknownIssuer", "its certificate is not from the CA in --cluster-ca"),
        ("BadSignature", "its certificate is not from the CA in --cluster-ca"),
        ("CertificateRequired", "it wants --cluster-cert and --cluster-key"),
        ("HandshakeFailure", "it may want --cluster-cert and --cluster-key"),
        ("BadCertificate", "it does not accept --cluster-cert, or its common name"),
        ("UnknownCA", "it does not trust the CA of --cluster-cert"),
        ("InvalidContentType", "it does not speak TLS"),
        ("invalid HTTP version", "it may speak TLS: give --cluster-ca"),
    ];
    let remedy = remedies.iter().find(|(sign, _)| cause.contains(sign));
    let remedy = remedy.map(|(_, remedy)| format!(" ({remedy})")).unwrap_or_default();
    match (is_connect, is_timeout) {
        (true, true) => format!("cannot connect within {CONNECT_TIMEOUT:?}"),
        (true, false) => format!("cannot connect: {cause}{remedy}"),
        (false, true) => format!("no answer within {waited:?}"),
        (false, false) => format!("the request failed: {cause}{remedy}"),
    }
}
