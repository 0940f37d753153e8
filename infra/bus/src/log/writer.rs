//! Appends to the log. All that arrives during one fsync shares the next.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytes::Bytes;
use flamelake_model::checkpoint::{Offset, Partition};
use tokio::sync::oneshot;

use super::{failure, segment};
use crate::BusError;

/// The last segment cannot be deleted, so a quiet log must not keep old profiles in it.
const SEGMENT_AGE: Duration = Duration::from_secs(10);
/// The log leaves this much of the disk free, or an eighth of a small one. Emptying it takes room.
const HEADROOM_BYTES: u64 = 64 << 20;
/// A write that extends a file costs more than copying this much.
const WRITE_BYTES: usize = 256 << 10;

type Reply = oneshot::Sender<Result<(), BusError>>;

enum Request {
    Append(Bytes, Reply),
    /// The last segment cannot be deleted, so one that is stored whole is followed by an empty one.
    CloseIfStored(BTreeMap<Partition, Offset>, Reply),
}

pub struct Writer {
    /// `None` only while dropping.
    running: Option<(mpsc::Sender<Request>, JoinHandle<()>)>,
}

impl Writer {
    pub fn spawn(log: &Path) -> io::Result<Self> {
        let (sender, requests) = mpsc::channel::<Request>();
        let mut appender = Appender { log: log.to_owned(), claim: None, segment: None };
        let work = move || {
            loop {
                match requests.recv_timeout(SEGMENT_AGE) {
                    Ok(first) => appender.serve([first].into_iter().chain(requests.try_iter())),
                    // For an ingester in another process, which cannot ask for it.
                    Err(RecvTimeoutError::Timeout) => appender.close_segment(),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        };
        let thread = std::thread::Builder::new().name("log-writer".to_owned()).spawn(work)?;
        Ok(Self { running: Some((sender, thread)) })
    }

    pub async fn append(&self, payload: Bytes) -> Result<(), BusError> {
        self.ask(|reply| Request::Append(payload, reply)).await
    }

    pub async fn close_segment_if_stored(&self, stored: BTreeMap<Partition, Offset>) {
        let _ = self.ask(|reply| Request::CloseIfStored(stored, reply)).await;
    }

    async fn ask(&self, request: impl FnOnce(Reply) -> Request) -> Result<(), BusError> {
        let (reply, done) = oneshot::channel();
        if let Some((sender, _)) = &self.running {
            let _ = sender.send(request(reply));
        }
        done.await.map_err(|_| BusError::Unavailable("the log's writer has stopped".to_owned()))?
    }
}

impl Drop for Writer {
    /// Waits, so that the partition is free for the next writer.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

struct Appender {
    log: PathBuf,
    /// A process that never writes claims no partition.
    claim: Option<Claim>,
    segment: Option<Segment>,
}

struct Claim {
    partition: Partition,
    folder: PathBuf,
    _lock: File,
}

struct Segment {
    file: File,
    base: Offset,
    end: Offset,
    begun: Instant,
}

impl Segment {
    fn has_room(&self) -> bool {
        self.end.0 - self.base.0 < segment::FULL_BYTES && self.begun.elapsed() < SEGMENT_AGE
    }
}

pub fn check_headroom(log: &Path) -> io::Result<()> {
    let disk = rustix::fs::statvfs(log)?;
    if disk.f_bavail * disk.f_frsize < HEADROOM_BYTES.min(disk.f_blocks * disk.f_frsize / 8) {
        return Err(io::Error::new(io::ErrorKind::StorageFull, "its disk is nearly full"));
    }
    Ok(())
}

impl Appender {
    fn serve(&mut self, requests: impl Iterator<Item = Request>) {
        let (mut payloads, mut replies) = (Vec::new(), Vec::new());
        for request in requests {
            match request {
                Request::Append(payload, reply) => {
                    payloads.push(payload);
                    replies.push(reply);
                }
                Request::CloseIfStored(stored, reply) => {
                    if let (Some(claim), Some(segment)) = (&self.claim, &self.segment)
                        && stored.get(&claim.partition) == Some(&segment.end)
                    {
                        self.close_segment();
                    }
                    let _ = reply.send(Ok(()));
                }
            }
        }
        if !payloads.is_empty() {
            let written = self.append(&payloads).map_err(|error| failure(&self.log, &error));
            for reply in replies {
                let _ = reply.send(written.clone());
            }
        }
    }

    fn close_segment(&mut self) {
        if self.segment.as_ref().is_some_and(|segment| segment.end > segment.base) {
            self.segment = self.start_segment().ok();
        }
    }

    fn append(&mut self, payloads: &[Bytes]) -> io::Result<()> {
        check_headroom(&self.log)?;
        // Taken, so that after any failure nothing is written behind a torn frame.
        let mut segment = match self.segment.take() {
            Some(segment) if segment.has_room() => segment,
            _ => self.start_segment()?,
        };
        let mut file = BufWriter::with_capacity(WRITE_BYTES, &segment.file);
        for payload in payloads {
            file.write_all(&segment::header(segment.end, payload.len() as u32))?;
            file.write_all(payload)?;
            segment.end.0 += (segment::HEADER_BYTES + payload.len()) as i64;
        }
        file.into_inner()?;
        segment.file.sync_data()?;
        self.segment = Some(segment);
        Ok(())
    }

    fn start_segment(&mut self) -> io::Result<Segment> {
        let Claim { folder, .. } = match &mut self.claim {
            Some(claim) => claim,
            none => none.insert(claim_partition(&self.log)?),
        };
        let base = segment::extent(folder)?.end;
        let file = File::options().create(true).append(true).open(segment::path(folder, base))?;
        File::open(folder)?.sync_all()?;
        Ok(Segment { file, base, end: base, begun: Instant::now() })
    }
}

fn claim_partition(log: &Path) -> io::Result<Claim> {
    let mut partition = 0;
    loop {
        let folder = segment::partition_folder(log, partition);
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => {
                File::open(log)?.sync_all()?;
                return Ok(Claim { partition, folder, _lock: lock });
            }
            Err(TryLockError::WouldBlock) => partition += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}
