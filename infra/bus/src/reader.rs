//! Both buses are read by blocking calls, on a thread that lives as long as its reader.

use bytes::Bytes;
use flamelake_model::checkpoint::{Offset, Partition};
use tokio::sync::mpsc;

use crate::BusError;

const READ_AHEAD_MESSAGES: usize = 16;

#[derive(Debug, Clone)]
pub struct Message {
    pub partition: Partition,
    pub offset: Offset,
    /// Where reading goes on after this message.
    pub next: Offset,
    pub payload: Bytes,
}

#[derive(Debug, Clone)]
pub enum Event {
    Message(Message),
    /// The partition holds nothing more for now.
    End(Partition),
}

/// After an error it is spent: open another.
pub struct Reader(mpsc::Receiver<Result<Event, BusError>>);

impl Reader {
    /// `poll` waits a short while at most, so that the thread notices when the reader is gone.
    pub fn spawn(
        mut poll: impl FnMut() -> Result<Option<Event>, BusError> + Send + 'static,
    ) -> Result<Self, BusError> {
        let (sender, receiver) = mpsc::channel(READ_AHEAD_MESSAGES);
        let pump = move || {
            while !sender.is_closed() {
                let Some(event) = poll().transpose() else { continue };
                let failed = event.is_err();
                if sender.blocking_send(event).is_err() || failed {
                    return;
                }
            }
        };
        match std::thread::Builder::new().name("bus-reader".to_owned()).spawn(pump) {
            Ok(_) => Ok(Self(receiver)),
            Err(error) => Err(BusError::Unavailable(format!("cannot start a thread: {error}"))),
        }
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Result<Event, BusError> {
        let stopped = || Err(BusError::Unavailable("the bus's reader has stopped".to_owned()));
        self.0.recv().await.unwrap_or_else(stopped)
    }
}
