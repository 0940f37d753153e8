//! One connection's messages, in turn. pgwire's own loop takes messages of 1 GB, keeps any number
//! of prepared statements, and reads on after a failed login.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use datafusion_postgres::pgwire::api::cancel::DefaultCancelHandler;
use datafusion_postgres::pgwire::api::{ClientInfo, NoopHandler, PgWireConnectionState};
use datafusion_postgres::pgwire::messages::PgWireFrontendMessage as Message;
use datafusion_postgres::pgwire::tokio::server::{negotiate_tls, process_error, process_message};
use foldhash::HashMap;
use futures::StreamExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;

use crate::handler::Handler;
use crate::login::Login;
use crate::refusal;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const MAX_HELD_BYTES: usize = 16 << 20;
/// What a statement or portal takes besides its text.
const ENTRY_BYTES: usize = 1024;

/// The statements and portals that the client has not closed.
#[derive(Default)]
struct Held {
    sizes: HashMap<(u8, Option<String>), usize>,
    bytes: usize,
}

impl Held {
    fn has_room_for(&mut self, message: &Message) -> bool {
        let (kind, name, bytes) = match message {
            Message::Parse(parse) => (b'S', &parse.name, Some(parse.query.len())),
            Message::Bind(bind) => (
                b'P',
                &bind.portal_name,
                Some(bind.parameters.iter().flatten().map(|value| value.len()).sum()),
            ),
            Message::Close(close) => (close.target_type, &close.name, None),
            _ => return true,
        };
        let key = (kind, name.clone());
        self.bytes -= self.sizes.remove(&key).unwrap_or(0);
        if let Some(bytes) =
            bytes.map(|bytes| bytes + ENTRY_BYTES + name.as_ref().map_or(0, String::len))
        {
            self.bytes += *self.sizes.entry(key).or_insert(bytes);
        }
        self.bytes <= MAX_HELD_BYTES
    }
}

pub async fn converse(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    handler: Arc<Handler>,
    login: Login,
) -> io::Result<()> {
    let deadline = Instant::now() + LOGIN_TIMEOUT;
    let Some(mut socket) = timeout_at(deadline, negotiate_tls(stream, tls)).await?? else {
        return Ok(());
    };
    let (attempt, cancels) =
        (Arc::new(login.begin()), Arc::new(DefaultCancelHandler::new(login.connections)));
    let mut held = Held::default();
    loop {
        let is_logging_in = matches!(
            socket.state(),
            PgWireConnectionState::AwaitingStartup
                | PgWireConnectionState::AuthenticationInProgress
        );
        let next = poll_fn(|context| match socket.poll_next_unpin(context) {
            Poll::Pending if socket.read_buffer().len() > MAX_MESSAGE_BYTES => {
                Poll::Ready(Err("a message is over 1 MiB"))
            }
            polled => polled.map(|message| Ok(message.and_then(Result::ok))),
        });
        let next = if is_logging_in { timeout_at(deadline, next).await? } else { next.await };
        let within_limits = next.and_then(|message| {
            match message.iter().all(|message| held.has_room_for(message)) {
                true => Ok(message),
                false => Err("this connection's prepared statements take over 16 MiB; close some"),
            }
        });
        let message = match within_limits {
            Ok(None | Some(Message::Terminate(_))) => return Ok(()),
            Ok(Some(message)) => message,
            Err(reason) => {
                return process_error(&mut socket, refusal("FATAL", "54000", reason), false).await;
            }
        };
        let is_extended = message.is_extended_query();
        let (attempt, copies, cancels) = (attempt.clone(), Arc::new(NoopHandler), cancels.clone());
        let done = process_message(
            message,
            &mut socket,
            attempt,
            handler.clone(),
            handler.clone(),
            copies,
            cancels,
        );
        if let Err(error) = done.await {
            process_error(&mut socket, error, is_extended).await?;
            if is_logging_in {
                return Ok(());
            }
        }
    }
}
