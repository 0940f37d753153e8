//! Gives the server the binaries whose symbols it lacks.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Seek};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use flamelake_model::symbols::{MAX_OFFERS, Offer, Offers};
use flamelake_sampler::{FoundBinary, running_binaries};
use flamelake_symbols::companions::Bundle;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

/// The time between two looks at the whole machine doubles from the first to the second.
const LOOK_EVERY: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];
/// For a binary that the server did not want. Another agent was to upload it, and may have failed.
const OFFER_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);
/// For one that was sent, or refused.
const SEND_AGAIN_AFTER: Duration = Duration::from_secs(6 * 3600);
/// Each holds open files.
const MAX_WAITING_RECORDINGS: usize = 16;
const CHUNK_BYTES: usize = 256 << 10;

pub enum UploadError {
    /// Try again later.
    Unavailable(String),
    Refused(String),
}

/// The routes for symbols.
#[async_trait]
pub trait SymbolSink: Send + Sync {
    /// For each offer, whether to upload it.
    async fn offer(&self, offers: &Offers) -> Result<Vec<bool>, String>;

    async fn upload(&self, form: Form) -> Result<(), UploadError>;
}

/// Files as a multipart form, which is read as it is sent.
pub struct Form {
    pub content_type: String,
    pub body: BoxStream<'static, io::Result<Bytes>>,
}

impl Form {
    pub fn new(files: Vec<(String, File)>) -> io::Result<Self> {
        // Random, since a binary may hold any constant: this program's own does.
        let boundary =
            [1, 2].map(|part| format!("{:016x}", RandomState::new().hash_one(part))).concat();
        let text = |text: String| stream::iter([Ok(Bytes::from(text))]).boxed();
        let mut parts = Vec::new();
        for (name, mut file) in files {
            let name =
                name.replace(|letter: char| letter.is_control() || "\"\\;".contains(letter), "_");
            file.rewind()?;
            parts.push(text(format!("--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n")));
            parts.push(
                ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_BYTES).boxed(),
            );
            parts.push(text("\r\n".to_owned()));
        }
        parts.push(text(format!("--{boundary}--\r\n")));
        Ok(Self {
            content_type: format!("multipart/form-data; boundary={boundary}"),
            body: stream::iter(parts).flatten().boxed(),
        })
    }
}

pub fn offer_of(bundle: &Bundle, is_needed: bool) -> Offer {
    Offer { ids: bundle.ids.clone(), richness: bundle.richness, is_needed }
}

/// Where samplers leave the binaries that they have met.
#[derive(Clone)]
pub(crate) struct Uploads(mpsc::Sender<Vec<FoundBinary>>);

impl Uploads {
    /// What is not taken now is met again in the next round.
    pub fn offer(&self, binaries: Vec<FoundBinary>) {
        let _ = self.0.try_send(binaries);
    }
}

/// The device, the inode, and the time of the last change.
type FileId = (u64, u64, i64, i64);

pub(crate) struct Uploader {
    sampled: mpsc::Receiver<Vec<FoundBinary>>,
    /// The files that are not to be offered before these times.
    resting: HashMap<FileId, Instant>,
    complaint: String,
}

pub(crate) fn uploader() -> (Uploads, Uploader) {
    let (sender, sampled) = mpsc::channel(MAX_WAITING_RECORDINGS);
    (Uploads(sender), Uploader { sampled, resting: HashMap::new(), complaint: String::new() })
}

impl Uploader {
    /// Never returns. With `whole_machine`, it also offers what other profilers may have sampled.
    pub async fn run(mut self, sink: Arc<dyn SymbolSink>, whole_machine: bool) {
        let (mut pause, mut due) = (LOOK_EVERY[0], tokio::time::Instant::now());
        loop {
            let outcome = tokio::select! {
                Some(sampled) = self.sampled.recv() => self.offer(&*sink, sampled.into_iter(), true).await,
                () = tokio::time::sleep_until(due) => {
                    (pause, due) = ((pause * 2).min(LOOK_EVERY[1]), tokio::time::Instant::now() + pause);
                    if whole_machine { self.offer(&*sink, running_binaries(), false).await } else { continue }
                }
            };
            let complaint = outcome.err().unwrap_or_default();
            if !complaint.is_empty() && complaint != self.complaint {
                tracing::warn!("symbols cannot be uploaded for now: {complaint}");
            }
            self.complaint = complaint;
        }
    }

    async fn offer(
        &mut self,
        sink: &dyn SymbolSink,
        found: impl Iterator<Item = FoundBinary> + Send + 'static,
        is_needed: bool,
    ) -> Result<(), String> {
        self.resting.retain(|_, until| Instant::now() < *until);
        let resting = self.resting.clone();
        let gather = move |FoundBinary { file, path, root }: FoundBinary| {
            let id = file
                .metadata()
                .map(|own| (own.dev(), own.ino(), own.ctime(), own.ctime_nsec()))
                .ok();
            Some((
                id.filter(|id| !resting.contains_key(id))?,
                Bundle::gather(file, &path, &root).ok()?,
            ))
        };
        let bundles: Vec<(FileId, Bundle)> = spawn_blocking(|| found.filter_map(gather).collect())
            .await
            .map_err(|error| error.to_string())?;

        let mut bundles = bundles.into_iter().peekable();
        while bundles.peek().is_some() {
            let some = Vec::from_iter(bundles.by_ref().take(MAX_OFFERS));
            let offers = Offers {
                offers: some.iter().map(|(_, bundle)| offer_of(bundle, is_needed)).collect(),
            };
            for ((id, bundle), is_wanted) in some.into_iter().zip(sink.offer(&offers).await?) {
                if !is_wanted {
                    self.resting
                        .extend(is_needed.then(|| (id, Instant::now() + OFFER_AGAIN_AFTER)));
                    continue;
                }
                let name = bundle.files[0].0.clone();
                match sink.upload(Form::new(bundle.files).map_err(|error| error.to_string())?).await
                {
                    Ok(()) => tracing::info!("uploaded the symbols of {name:?}"),
                    Err(UploadError::Refused(reason)) => {
                        tracing::warn!("{name:?} gives no names: {reason}")
                    }
                    Err(UploadError::Unavailable(reason)) => return Err(reason),
                }
                self.resting.insert(id, Instant::now() + SEND_AGAIN_AFTER);
            }
        }
        Ok(())
    }
}
