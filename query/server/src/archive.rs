//! Profiles as a zip archive, written while it is sent.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use chrono::{Datelike, Timelike};
use flamelake_api::QueryError;
use flamelake_api::tasks::{Task, TaskState};
use flamelake_core::collection::files::{File, FileRequest, Form};
use flamelake_engine::Engine;
use flamelake_http::ApiError;
use flamelake_model::UnixNanos;
use flamelake_model::record::Original;
use flamelake_render::table::printable;
use flamelake_store::layout;
use futures::stream;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use crate::files::absence;
use crate::reply::{Reply, download};

/// So many profiles are in memory at a time.
const FILES_PER_READ: usize = 32;
const CHUNK_BYTES: usize = 256 << 10;
const ABSENCES_LISTED: usize = 1000;

const HOW_TO_OPEN: &str = "\
Each file is named `KIND_SERVICE_HOST_PORT_TIME`, with the time in Unix seconds.

| Ending | What it is | How to open it |
|---|---|---|
| `.pb.gz`, `.pb`, `.proto` | pprof | `go tool pprof -http=127.0.0.1:6060 FILE`, or `flamelake import FILE` |
| `.prof` | A jemalloc heap with its symbols | `jeprof --text FILE` |
| `.txt` | Goroutines, or a reply that could not be used | Any text editor |

A capture reads Go's heap, mutex and block counters at its start and at its end, and each reading
counts from the start of the process. See what happened in between with
`go tool pprof -base EARLIER LATER`.

A scheduled profile is rebuilt from the store, unless its original was kept. Rebuilt `allocs`, `mutex`
and `block` files hold the increase until the next reading, and `heap` the memory in use.
";

/// What a stored profile becomes in an archive.
pub type Unpack = fn(File) -> Result<Vec<Original>, QueryError>;

pub struct Archive {
    pub wanted: Vec<FileRequest>,
    pub form: Form,
    pub unpack: Unpack,
    readme: String,
}

impl Archive {
    pub fn new(title: &str, tasks: &[Task]) -> Result<Self, ApiError> {
        let is_absent =
            |task: &&Task| !matches!(task.state, TaskState::Finished | TaskState::NotApplicable);
        let absences: Vec<String> = tasks.iter().filter(is_absent).map(absence).collect();
        let mut wanted: Vec<FileRequest> = tasks.iter().flat_map(FileRequest::of).collect();
        if tasks.iter().all(|task| task.profiles.is_empty()) {
            let why = absences.first().map(|first| format!(": {first}")).unwrap_or_default();
            return Err(ApiError::not_found(format!("there is no profile to download{why}")));
        }
        wanted.sort();
        let mut readme = format!("# {title}\n\n{HOW_TO_OPEN}");
        if !absences.is_empty() {
            let _ = writeln!(readme, "\n## Missing: {}\n", absences.len());
            for line in absences.iter().take(ABSENCES_LISTED) {
                // Indented, so that a viewer shows a target's own words as text.
                let _ = writeln!(readme, "    {}", printable(line));
            }
        }
        Ok(Self { wanted, form: Form::Original, unpack: |file| Ok(file.into_named()), readme })
    }

    /// A failure after the first bytes cuts the reply short, so that it cannot pass for whole.
    pub async fn reply(self, engine: Arc<Engine>, name: &str) -> Reply {
        let first = &self.wanted[..self.wanted.len().min(FILES_PER_READ)];
        let first = engine.files(first, self.form).await?;
        let (sender, mut chunks) = mpsc::channel(4);
        let runtime = Handle::current();
        tokio::task::spawn_blocking(move || {
            let out = io::BufWriter::with_capacity(CHUNK_BYTES, Pipe(sender.clone()));
            let mut zip = ZipWriter::new_stream(out);
            let read = |wanted: &[FileRequest]| runtime.block_on(engine.files(wanted, self.form));
            // The error goes first: even a writer that is dropped finishes its archive.
            let written = self.write(first, read, &mut zip, engine.now());
            if written.map_err(|error| sender.blocking_send(Err(error))).is_ok() {
                let _ = zip.finish().map(|mut out| out.flush());
            }
        });
        let body = Body::from_stream(stream::poll_fn(move |context| chunks.poll_recv(context)));
        let mut response = download(name, body);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/zip"));
        Ok(response)
    }

    fn write(
        &self,
        first: Vec<File>,
        read: impl Fn(&[FileRequest]) -> Result<Vec<File>, QueryError>,
        zip: &mut ZipWriter<impl Write + io::Seek>,
        now: UnixNanos,
    ) -> io::Result<()> {
        zip.start_file("README.md", options(now))?;
        zip.write_all(self.readme.as_bytes())?;
        let mut clusters: BTreeSet<_> = self.wanted.iter().map(|one| &one.target.cluster).collect();
        clusters.retain(|cluster| !cluster.is_empty());
        let mut names = BTreeSet::new();
        for files in
            [Ok(first)].into_iter().chain(self.wanted.chunks(FILES_PER_READ).skip(1).map(read))
        {
            for file in files.map_err(io::Error::other)? {
                let FileRequest { target, time, .. } = file.wanted.clone();
                let folder = (clusters.len() > 1 && clusters.contains(&target.cluster))
                    .then(|| format!("{}/", layout::key(&target.cluster)));
                for Original { name, bytes } in (self.unpack)(file).map_err(io::Error::other)? {
                    let name =
                        format!("{}{}", folder.as_deref().unwrap_or_default(), entry_name(&name));
                    let again = (2..).map(|count| format!("{count}/{name}"));
                    let free = [name.clone()]
                        .into_iter()
                        .chain(again)
                        .find(|name| names.insert(name.clone()));
                    zip.start_file(free.unwrap_or(name), options(time))?;
                    zip.write_all(&bytes)?;
                }
            }
        }
        Ok(())
    }
}

/// An agent named the file, and the name must not lead out of the folder that it is unpacked in.
fn entry_name(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
    format!("{:_<1}", name.trim_start_matches('.').chars().take(240).map(safe).collect::<String>())
}

fn options(time: UnixNanos) -> SimpleFileOptions {
    let time = time.utc();
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()]
            .map(|part| part as u8);
    let modified =
        DateTime::from_date_and_time(time.year() as u16, month, day, hour, minute, second);
    SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .compression_level(Some(2))
        .last_modified_time(modified.unwrap_or_default())
}

/// Blocks while the client is slower than the store.
struct Pipe(mpsc::Sender<io::Result<Bytes>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
