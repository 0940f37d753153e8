//! Stands in for TiKV or TiFlash: their profiling routes, over work whose costs are known.
//! It prints its address, and exits when standard input closes.

mod counts;
mod cpu;
mod heap;
mod options;
mod planted;
mod routes;
mod symbols;
mod tls;

use std::error::Error;
use std::process::{ExitCode, exit};
use std::{io, thread};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use options::{Options, Product};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("tikv-stand-in: {error}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let options = Options::parse(std::env::args().skip(1))?;
    if options.product == Product::Tikv {
        heap::set_sampling(true)?;
        planted::hold_memory();
    }
    planted::start_workers(options.cpu_percent)?;
    // A killed test then leaves no process behind.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        exit(0)
    });
    // One thread, as in TiKV: a long symbol lookup delays every other request.
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(listen(options))
}

async fn listen(options: Options) -> Result<()> {
    let acceptor = options.tls.as_ref().map(tls::acceptor).transpose()?;
    let listener = TcpListener::bind(options.listen)
        .await
        .map_err(|error| format!("cannot listen on {}: {error}", options.listen))?;
    let scheme = if acceptor.is_some() { "https" } else { "http" };
    println!("listening on {scheme}://{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        match &acceptor {
            None => serve(stream, options.product),
            // TiKV too accepts nobody else during a handshake.
            Some(acceptor) => match acceptor.accept(stream).await {
                Ok(stream) => serve(stream, options.product),
                Err(error) => eprintln!("TLS handshake failed: {error}"),
            },
        }
    }
}

/// When the client disconnects, hyper drops the request's future.
fn serve(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, product: Product) {
    let service = service_fn(move |request| routes::answer(request, product));
    tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
}
