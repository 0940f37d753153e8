//! The status server's routes, with TiKV's statuses and headers.

use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_DISPOSITION, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Request, Response, StatusCode};

use crate::cpu::{self, Format};
use crate::options::{self, Product};
use crate::{counts, heap, planted, symbols};

type Reply = Response<Full<Bytes>>;

const BINARY: &str = "application/octet-stream";

pub async fn answer(request: Request<Incoming>, product: Product) -> hyper::Result<Reply> {
    let tiflash = product == Product::Tiflash;
    Ok(match (request.method().as_str(), request.uri().path()) {
        ("GET", "/debug/pprof/profile") => cpu_profile(&request, product).await,
        ("GET", "/debug/pprof/heap") => heap_dump(product),
        ("GET", "/debug/pprof/symbol") => text("num_symbols: 1\n".into()),
        ("POST", "/debug/pprof/symbol") => {
            let body = request.into_body().collect().await?.to_bytes();
            text(symbols::look_up(&String::from_utf8_lossy(&body)))
        }
        ("GET", "/debug/pprof/cmdline") => text(command_line()),
        ("GET", "/debug/pprof/set_prof_active") if tiflash => set_sampling(true),
        ("GET", "/debug/pprof/set_prof_inactive") if tiflash => set_sampling(false),
        ("GET", "/stand-in/counts") => typed("application/json", counts::json()),
        _ if tiflash => bare(StatusCode::NOT_FOUND, format!("path not found, {request:?}")),
        _ => bare(StatusCode::NOT_FOUND, "path not found"),
    })
}

async fn cpu_profile(request: &Request<Incoming>, product: Product) -> Reply {
    let query = request.uri().query().unwrap_or_default();
    let (length, frequency) = match (number(query, "seconds", 10), number(query, "frequency", 99)) {
        (Ok(seconds), Ok(frequency)) => (Duration::from_secs(seconds), frequency),
        (Err(error), _) | (_, Err(error)) => return bare(StatusCode::BAD_REQUEST, error),
    };
    let (format, content_type) = match request.headers().get(CONTENT_TYPE) {
        Some(asked) if asked == "application/protobuf" => (Format::Protobuf, BINARY),
        _ => (Format::Svg, "image/svg+xml"),
    };
    match cpu::profile(product, length, frequency, format).await {
        Ok(body) => attached("attachment; filename=\"cpu_profile\"", typed(content_type, body)),
        Err(error) => bare(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}

fn heap_dump(product: Product) -> Reply {
    match heap::dump(product) {
        Ok(body) => attached("attachment; filename=\"profile\"", unsniffed(typed(BINARY, body))),
        Err(error) => bare(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}

fn command_line() -> String {
    let mut words: Vec<_> = std::env::args().collect();
    // jeprof fails on a program without arguments, which TiKV never is.
    if words.len() == 1 {
        words.extend(["--listen", options::DEFAULT_LISTEN].map(String::from));
    }
    words.join("\0") + "\0"
}

fn set_sampling(active: bool) -> Reply {
    // TiFlash reports success even when jemalloc refuses.
    if heap::set_sampling(active).is_ok() && active {
        planted::hold_memory();
    }
    bare(StatusCode::OK, "set prof.active succeed")
}

/// Of repeated parameters, the last counts.
fn number<T>(query: &str, name: &str, default: T) -> Result<T, ParseIntError>
where
    T: FromStr<Err = ParseIntError>,
{
    query
        .rsplit('&')
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .find(|(key, _)| *key == name)
        .map_or(Ok(default), |(_, value)| value.parse())
}

/// TiKV's messages have no content type and no final newline.
fn bare(status: StatusCode, message: impl ToString) -> Reply {
    let mut reply = Response::new(message.to_string().into());
    *reply.status_mut() = status;
    reply
}

fn text(body: String) -> Reply {
    unsniffed(typed("text/plain", body))
}

fn typed(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

fn unsniffed(mut reply: Reply) -> Reply {
    reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}

fn attached(disposition: &'static str, mut reply: Reply) -> Reply {
    reply.headers_mut().insert(CONTENT_DISPOSITION, HeaderValue::from_static(disposition));
    reply
}
