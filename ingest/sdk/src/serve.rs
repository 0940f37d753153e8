//! The smallest server that `go tool pprof` and an agent can scrape.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::{Error, cpu_profile};

pub const PROFILE_PATH: &str = "/debug/pprof/profile";

const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 300;
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const MAX_CONNECTIONS: usize = 8;
const SOCKET_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves [`PROFILE_PATH`] on a thread of its own for the life of the process, and returns the
/// address. No CPU time is sampled between requests. With the feature `jemalloc`, it also serves
/// `/debug/pprof/heap`.
pub fn serve(address: impl ToSocketAddrs) -> Result<SocketAddr, Error> {
    let listener = TcpListener::bind(address)?;
    let bound = listener.local_addr()?;
    let connections = Arc::new(());
    let accept = move || {
        for stream in listener.incoming() {
            let Ok(stream) = stream else {
                // Out of file descriptors, most likely. Spinning would hurt the program.
                thread::sleep(Duration::from_secs(1));
                continue;
            };
            if Arc::strong_count(&connections) <= MAX_CONNECTIONS {
                let connection = connections.clone();
                let _ = thread::Builder::new().name("flamelake-sdk".to_owned()).spawn(move || {
                    let _ = answer(stream);
                    drop(connection);
                });
            }
        }
    };
    thread::Builder::new().name("flamelake-sdk".to_owned()).spawn(accept)?;
    Ok(bound)
}

/// Reads `seconds` from a query string, for a program that mounts [`cpu_profile`] in its own server.
pub fn requested_duration(query: &str) -> Result<Duration, Error> {
    let seconds = query.split('&').find_map(|pair| pair.strip_prefix("seconds="));
    match seconds.map_or(Ok(DEFAULT_SECONDS), str::parse) {
        Ok(seconds @ 1..=MAX_SECONDS) => Ok(Duration::from_secs(seconds)),
        _ => Err(Error::Invalid(format!("seconds must be a whole number from 1 to {MAX_SECONDS}"))),
    }
}

fn answer(mut stream: TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(SOCKET_TIMEOUT))?;
    stream.set_write_timeout(Some(SOCKET_TIMEOUT))?;
    let target = read_target(&mut stream)?;
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let profile = match path {
        PROFILE_PATH => Some(requested_duration(query).and_then(cpu_profile)),
        #[cfg(feature = "jemalloc")]
        crate::heap::HEAP_PATH => Some(crate::heap_profile()),
        _ => None,
    };
    let (status, body) = match profile {
        Some(Ok(profile)) => ("200 OK", Ok(profile)),
        Some(Err(error @ Error::Invalid(_))) => ("400 Bad Request", Err(error.to_string())),
        Some(Err(error @ Error::Busy)) => ("409 Conflict", Err(error.to_string())),
        Some(Err(error)) => ("500 Internal Server Error", Err(error.to_string())),
        None => {
            ("404 Not Found", Err(format!("there is no such profile here; try {PROFILE_PATH}")))
        }
    };
    // With X-Go-Pprof, `go tool pprof` shows the text of an error.
    let content_type =
        if body.is_ok() { "application/octet-stream" } else { "text/plain; charset=utf-8" };
    let body = body.unwrap_or_else(|message| format!("{message}\n").into_bytes());
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         X-Go-Pprof: 1\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), &body].concat())
}

fn read_target(stream: &mut TcpStream) -> io::Result<String> {
    let mut buffer = vec![0; MAX_REQUEST_BYTES];
    let mut filled = 0;
    loop {
        match stream.read(&mut buffer[filled..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            more => filled += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&buffer[..filled]).map_err(io::Error::other)?.is_complete() {
            return Ok(request.path.unwrap_or_default().to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(address: SocketAddr, target: &str) -> String {
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "GET {target} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).unwrap();
        String::from_utf8_lossy(&reply).into_owned()
    }

    #[test]
    fn each_refusal_says_why() {
        let address = serve("127.0.0.1:0").unwrap();
        assert!(get(address, "/debug/pprof/mutex").starts_with("HTTP/1.1 404"));
        for seconds in ["0", "301", "-1", "x"] {
            let reply = get(address, &format!("{PROFILE_PATH}?seconds={seconds}"));
            assert!(
                reply.starts_with("HTTP/1.1 400") && reply.contains("from 1 to 300"),
                "{reply}"
            );
        }
        let mut reply = String::new();
        crate::profiler::profile_while(|| reply = get(address, PROFILE_PATH)).unwrap();
        assert!(reply.starts_with("HTTP/1.1 409") && reply.contains("already"), "{reply}");
    }
}
