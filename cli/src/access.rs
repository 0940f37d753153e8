//! The flags that say who may use a server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use flamelake_http::access::{Access, Sites, Tls, Tokens};
use flamelake_model::Secret;

const HEADING: &str = "Access (tokens are safer as variables)";
const SHORT_TOKEN_BYTES: usize = 16;

#[derive(Default, clap::Args)]
pub struct AccessArgs {
    /// The token for queries. With any token set, every request needs one
    #[arg(help_heading = HEADING, long, value_name = "TOKEN")]
    read_token: Option<Secret>,
    /// The token for agents, SDKs and imports
    #[arg(help_heading = HEADING, long, value_name = "TOKEN")]
    write_token: Option<Secret>,
    /// The token for both of those, and for settings and captures
    #[arg(help_heading = HEADING, long, value_name = "TOKEN")]
    admin_token: Option<Secret>,
    /// Listen beyond loopback with no token, so that whoever reaches the server may do anything
    #[arg(help_heading = HEADING, long)]
    no_auth: bool,
    /// A name with dots under which this server is reached, or * for any (repeatable, or with commas)
    #[arg(help_heading = HEADING, long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// A certificate chain in PEM, with which HTTP, Postgres and Flight SQL take only TLS
    #[arg(help_heading = HEADING, long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(help_heading = HEADING, long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl AccessArgs {
    /// A worker runs whatever plan it is sent, which its token alone allows.
    pub fn for_worker(self, token: Option<Secret>) -> anyhow::Result<Self> {
        let has_others = [&self.read_token, &self.write_token, &self.admin_token]
            .into_iter()
            .any(Option::is_some);
        ensure!(token.is_some() || !has_others, "a worker with tokens needs --worker-token too");
        Ok(Self { admin_token: token, ..self })
    }
}

/// The same for all of a process's ports but `--ngm-listen`.
#[derive(Clone, Default)]
pub struct Policy {
    pub access: Access,
    pub sites: Sites,
    no_auth: bool,
}

pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

impl Policy {
    pub fn new(args: AccessArgs) -> anyhow::Result<Self> {
        let tls = match (&args.tls_cert, &args.tls_key) {
            (None, None) => None,
            (Some(cert), Some(key)) => Some(
                Tls::new(read(cert)?, read(key)?)
                    .map_err(|why| anyhow!("cannot use TLS: {why}"))?,
            ),
            _ => bail!("give both --tls-cert and --tls-key"),
        };
        let given = [&args.read_token, &args.write_token, &args.admin_token];
        if given.into_iter().flatten().any(|token| token.reveal().len() < SHORT_TOKEN_BYTES) {
            tracing::warn!("a short token can be guessed; openssl rand -hex 16 makes a good one");
        }
        let tokens =
            Tokens { read: args.read_token, write: args.write_token, admin: args.admin_token };
        ensure!(!args.no_auth || tokens.are_none(), "give tokens or --no-auth, not both");
        let names =
            args.allow_host.iter().map(|name| name.split(':').next().unwrap_or(name).trim());
        let sites =
            Sites { names: names.map(str::to_owned).collect(), is_guarded: !tokens.are_none() };
        Ok(Self { access: Access { tokens, tls }, sites, no_auth: args.no_auth })
    }

    /// Before anything listens there.
    pub fn check(&self, address: SocketAddr, flag: &str) -> anyhow::Result<()> {
        match (address.ip().to_canonical().is_loopback(), self.access.tokens.are_none()) {
            (true, _) => {}
            (false, true) if self.no_auth => {
                tracing::warn!("whoever reaches {address} may do anything")
            }
            (false, true) => bail!(
                "{flag} {address} is beyond loopback, and needs --read-token, --write-token or --admin-token; \
                 or --no-auth, to let anyone in"
            ),
            (false, false) if self.access.tls.is_none() => {
                tracing::warn!("without --tls-cert, tokens reach {address} unencrypted");
            }
            (false, false) => {}
        }
        Ok(())
    }
}
