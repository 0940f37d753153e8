//! The flags that several commands share.

use std::net::{SocketAddr, ToSocketAddrs};

use clap::{Args, ValueEnum};
use flamelake_agent::parse_url;
use flamelake_model::Secret;
use flamelake_model::address::http_url;
use flamelake_server::LimitParams;
use flamelake_store::Location;
use url::Url;

use crate::access::AccessArgs;

pub const DEFAULT_STORE: &str = "flamelake-data";

/// People get a screenful, and programs more.
pub const TABLE_ROWS: usize = 25;

pub const DEFAULT_LISTEN: &str = "127.0.0.1:4040";

/// Takes a host name too, and a bare `:PORT` for loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let whole = if text.starts_with(':') { format!("127.0.0.1{text}") } else { text.to_owned() };
    // The resolver would take a number for an IP address.
    http_url(&whole, "http").map_err(|_| format!("write HOST:PORT, such as {DEFAULT_LISTEN}"))?;
    let found = whole.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| format!("write HOST:PORT, such as {DEFAULT_LISTEN}"))
}

#[derive(Args)]
pub struct Listen {
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN, value_parser = address)]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub access: AccessArgs,
}

#[derive(Args)]
pub struct StoreArg {
    /// A folder, or a bucket such as s3://profiles/prod [default: flamelake-data]
    #[arg(long, value_name = "FOLDER|URL")]
    pub store: Option<Location>,
}

impl StoreArg {
    pub fn location(&self) -> Location {
        self.store.clone().unwrap_or_else(|| Location::Folder(DEFAULT_STORE.into()))
    }
}

/// With neither, the default folder if there is one here, else a server at the default address.
#[derive(Args)]
pub struct ServerOrStore {
    /// A running server, such as http://127.0.0.1:4040
    #[arg(long, value_name = "URL", value_parser = parse_url, global = true)]
    pub server: Option<Url>,
    /// The server's token, if it has any; safer as a variable
    #[arg(long, value_name = "TOKEN", global = true)]
    pub token: Option<Secret>,
    /// A folder or a bucket, used without any server
    #[arg(long, value_name = "FOLDER|URL", global = true)]
    pub store: Option<Location>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    Table,
    Json,
}

impl ReportFormat {
    pub fn limited(self, LimitParams { limit }: LimitParams) -> LimitParams {
        LimitParams { limit: limit.or((self == Self::Table).then_some(TABLE_ROWS)) }
    }
}
