//! The command line.

use std::net::SocketAddr;

use crate::Result;

pub const DEFAULT_LISTEN: &str = "127.0.0.1:0";
const USAGE: &str =
    "flags: [--listen ADDR] [--ca FILE --cert FILE --key FILE] [--tiflash] [--cpu-percent N]";

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Tikv,
    Tiflash,
}

pub struct TlsFiles {
    pub ca: String,
    pub cert: String,
    pub key: String,
}

pub struct Options {
    pub listen: SocketAddr,
    pub tls: Option<TlsFiles>,
    pub product: Product,
    pub cpu_percent: u32,
}

impl Options {
    pub fn parse(mut args: impl Iterator<Item = String>) -> Result<Self> {
        let mut listen = DEFAULT_LISTEN.parse()?;
        let (mut ca, mut cert, mut key) = (None, None, None);
        let mut product = Product::Tikv;
        let mut cpu_percent = 10;
        while let Some(flag) = args.next() {
            let mut value = || args.next().ok_or_else(|| format!("{flag} needs a value"));
            match flag.as_str() {
                "--listen" => listen = value()?.parse().map_err(|_| "--listen takes IP:PORT")?,
                "--ca" => ca = Some(value()?),
                "--cert" => cert = Some(value()?),
                "--key" => key = Some(value()?),
                "--tiflash" => product = Product::Tiflash,
                "--cpu-percent" => {
                    let percent = value()?.parse().ok().filter(|percent| *percent <= 100);
                    cpu_percent = percent.ok_or("--cpu-percent takes 0 to 100")?;
                }
                _ => return Err(format!("unknown flag {flag}; {USAGE}").into()),
            }
        }
        let tls = match (ca, cert, key) {
            (Some(ca), Some(cert), Some(key)) => Some(TlsFiles { ca, cert, key }),
            (None, None, None) => None,
            _ => return Err("--ca, --cert and --key go together".into()),
        };
        Ok(Self { listen, tls, product, cpu_percent })
    }
}
