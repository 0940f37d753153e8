//! TLS as TiKV speaks it with `cert-allowed-cn` set: 1.2 only, and a client certificate required.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::version::TLS12;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::Result;
use crate::options::TlsFiles;

pub fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor> {
    let mut roots = RootCertStore::empty();
    for authority in certificates(&files.ca)? {
        roots.add(authority)?;
    }
    let key = PrivateKeyDer::from_pem_file(&files.key)
        .map_err(|error| format!("cannot read {}: {error}", files.key))?;
    #[allow(deprecated, reason = "only for want of post-quantum algorithms, which TLS 1.2 lacks")]
    let provider = Arc::new(ring::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS12])?
        .with_client_cert_verifier(clients.build()?)
        .with_single_cert(certificates(&files.cert)?, key)?;
    Ok(Arc::new(config).into())
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| format!("cannot read {path}: {error}").into())
}
