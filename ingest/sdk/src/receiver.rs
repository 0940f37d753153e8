//! One POST to a receiver, on a connection of its own.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: u64 = 16 * 1024;
const EXAMPLE: &str = "the receiver must be a URL such as http://127.0.0.1:4040";

pub(crate) struct Receiver {
    host: String,
    port: u16,
    #[cfg_attr(not(feature = "https"), expect(dead_code))]
    is_tls: bool,
    /// The request's line and headers, but for the body's length.
    head: String,
}

pub(crate) struct Reply {
    pub status: u16,
    pub text: String,
}

fn percent_encoded(text: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}

/// A resolver would take a mistyped `4040` or `10.0.1` for some other machine's address.
fn is_host(host: &str) -> bool {
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        && !host.rsplit('.').next().is_some_and(|last| last.chars().all(|c| c.is_ascii_digit()));
    is_name || host.parse::<IpAddr>().is_ok()
}

impl Receiver {
    /// The error is for a person.
    pub fn new(
        url: &str,
        labels: &BTreeMap<String, String>,
        token: Option<&str>,
    ) -> Result<Self, &'static str> {
        let (is_tls, rest) = match url.trim().split_once("://") {
            Some(("http", rest)) => (false, rest),
            Some(("https", rest)) if cfg!(feature = "https") => (true, rest),
            Some(("https", _)) => return Err("https needs flamelake-sdk's feature \"https\""),
            _ => return Err(EXAMPLE),
        };
        let (place, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = match place.rsplit_once(':').filter(|_| !place.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| EXAMPLE)?),
            None => (place, if is_tls { 443 } else { 80 }),
        };
        let host = host.trim_matches(['[', ']']).to_owned();
        if !is_host(&host) || !prefix.chars().all(|c| c.is_ascii_graphic() && !"?#".contains(c)) {
            return Err(EXAMPLE);
        }
        if token.is_some_and(|token| token.contains(char::is_control)) {
            return Err("the token holds a control character");
        }
        let pair = |(name, value)| format!("label={}", percent_encoded(&format!("{name}={value}")));
        let query = labels.iter().map(pair).collect::<Vec<_>>().join("&");
        let login = token.map(|token| format!("Authorization: Bearer {token}\r\n"));
        let head = format!(
            "POST {}/api/v1/push?{query} HTTP/1.1\r\nHost: {place}\r\nConnection: close\r\n{}",
            prefix.trim_end_matches('/'),
            login.unwrap_or_default(),
        );
        Ok(Self { host, port, is_tls, head })
    }

    pub fn post(&self, body: &[u8]) -> io::Result<Reply> {
        let socket = self.connect()?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        #[cfg(feature = "https")]
        if self.is_tls {
            return self.exchange(self.secured(socket).map_err(io::Error::other)?, body);
        }
        self.exchange(socket, body)
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut outcome = Err(io::ErrorKind::NotFound.into());
        for address in (self.host.as_str(), self.port).to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
        }
        outcome
    }

    #[cfg(feature = "https")]
    fn secured(
        &self,
        socket: TcpStream,
    ) -> Result<impl Read + Write, Box<dyn std::error::Error + Send + Sync>> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        #[allow(
            deprecated,
            reason = "Flamelake uses ring everywhere, and it builds much sooner than the other provider"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let config = rustls::ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connection =
            rustls::ClientConnection::new(config.into(), self.host.clone().try_into()?)?;
        Ok(rustls::StreamOwned::new(connection, socket))
    }

    fn exchange(&self, mut stream: impl Read + Write, body: &[u8]) -> io::Result<Reply> {
        let head = format!("{}Content-Length: {}\r\n\r\n", self.head, body.len());
        let sent = stream.write_all(&[head.as_bytes(), body].concat());
        // A refusal may come before the body is sent, and end in a reset.
        let mut bytes = Vec::new();
        let received = stream.take(MAX_REPLY_BYTES).read_to_end(&mut bytes);

        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut reply = httparse::Response::new(&mut headers);
        match (reply.parse(&bytes), reply.code) {
            (Ok(httparse::Status::Complete(end)), Some(status)) => {
                Ok(Reply { status, text: String::from_utf8_lossy(&bytes[end..]).into_owned() })
            }
            _ => sent.and(received).and(Err(io::Error::other("its reply is not HTTP"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_typed_or_refused() {
        let place = |url| Receiver::new(url, &[].into(), None).ok().map(|one| (one.host, one.port));
        assert_eq!(place("http://[::1]:4040/"), Some(("::1".to_owned(), 4040)));
        assert_eq!(place(" http://lake.example/in\n"), Some(("lake.example".to_owned(), 80)));
        for url in
            ["lake:4040", "http://4040", "http://10.0.1:1", "http://a:", "http://", "http://a/b c"]
        {
            assert_eq!(place(url), None, "{url}");
        }
    }

    #[test]
    fn labels_stay_text() {
        let labels = [("a".to_owned(), "1 &\r\né".to_owned())].into();
        let head = Receiver::new("http://h/in/", &labels, Some("t")).unwrap().head;
        assert!(
            head.starts_with("POST /in/api/v1/push?label=a%3D1%20%26%0D%0A%C3%A9 HTTP/1.1\r\n")
        );
        assert!(Receiver::new("http://h", &labels, Some("t\r\nX: y")).is_err());
    }
}
