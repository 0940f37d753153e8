//! The bus on one machine: append-only files in a folder.
//!
//! Each writing process locks a partition folder of its own, so writers never meet. A file is never
//! truncated or rewritten: after a crash or a failed write, the writer starts the next one.

mod segment;
mod tail;
mod writer;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use flamelake_model::Packing;
use flamelake_model::checkpoint::{Offset, Partition};

use crate::{Bus, BusError, Parcel, Publisher, Reader, blocking};

pub struct LocalLog {
    folder: PathBuf,
    name: String,
    writer: writer::Writer,
}

impl LocalLog {
    pub fn open(folder: &Path) -> Result<Self, BusError> {
        let open = || {
            let name = format!("log:{}", identity(folder)?);
            Ok(Self { folder: folder.to_owned(), name, writer: writer::Writer::spawn(folder)? })
        };
        open().map_err(|error| failure(folder, &error))
    }

    /// `None` if no log was ever made there.
    pub fn open_existing(folder: &Path) -> Result<Option<Self>, BusError> {
        folder.join("id").exists().then(|| Self::open(folder)).transpose()
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, BusError> {
        let folder = self.folder.clone();
        blocking(move || work(&folder).map_err(|error| failure(&folder, &error))).await
    }
}

fn failure(folder: &Path, error: &io::Error) -> BusError {
    BusError::Unavailable(format!("the log in {} is unavailable: {error}", folder.display()))
}

/// Made once, so that the logs of two machines can feed one store.
fn identity(folder: &Path) -> io::Result<String> {
    let path = folder.join("id");
    if !path.exists() {
        fs::create_dir_all(folder)?;
        let id = uuid::Uuid::new_v4().to_string();
        let draft = folder.join(format!("id.{id}"));
        let mut file = fs::File::create(&draft)?;
        file.write_all(id.as_bytes())?;
        file.sync_all()?;
        match fs::hard_link(&draft, &path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => fs::remove_file(draft)?,
        }
        for made in fs::canonicalize(folder)?.ancestors().take(2) {
            fs::File::open(made)?.sync_all()?;
        }
    }
    fs::read_to_string(path)
}

#[async_trait]
impl Publisher for LocalLog {
    async fn publish(&self, parcel: &Parcel) -> Result<(), BusError> {
        self.writer.append(parcel.payload.clone()).await
    }

    async fn check(&self) -> Result<(), BusError> {
        self.on_disk(writer::check_headroom).await
    }

    fn packing(&self) -> Packing {
        Packing::Quick
    }
}

#[async_trait]
impl Bus for LocalLog {
    async fn name(&self) -> Result<String, BusError> {
        Ok(self.name.clone())
    }

    async fn extents(&self) -> Result<BTreeMap<Partition, Range<Offset>>, BusError> {
        self.on_disk(|folder| {
            let extent = |at| Ok((at, segment::extent(&segment::partition_folder(folder, at))?));
            segment::partitions(folder)?.into_iter().map(extent).collect()
        })
        .await
    }

    async fn read(&self, starts: BTreeMap<Partition, Offset>) -> Result<Reader, BusError> {
        let folder = self.folder.clone();
        let mut tail = tail::Tail::new(&folder, starts);
        Reader::spawn(move || tail.poll().map_err(|error| failure(&folder, &error)))
    }

    async fn release(&self, stored: BTreeMap<Partition, Offset>) -> Result<(), BusError> {
        self.writer.close_segment_if_stored(stored.clone()).await;
        self.on_disk(move |folder| {
            for (partition, next) in stored {
                let folder = segment::partition_folder(folder, partition);
                // The last segment always stays: the next one is named by where it ends.
                for pair in segment::bases(&folder)?.windows(2).filter(|pair| pair[1] <= next) {
                    match fs::remove_file(segment::path(&folder, pair[0])) {
                        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                        _ => {}
                    }
                }
            }
            Ok(())
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;

    async fn publish(folder: &Path, payloads: &[&[u8]]) {
        let log = LocalLog::open(folder).unwrap();
        for payload in payloads {
            let payload = payload.to_vec().into();
            log.publish(&Parcel { service: "s".into(), instance: "i".into(), payload })
                .await
                .unwrap();
        }
    }

    async fn read_all(folder: &Path) -> Vec<Vec<u8>> {
        let mut reader = LocalLog::open(folder).unwrap().read(BTreeMap::new()).await.unwrap();
        let mut payloads = Vec::new();
        while let Event::Message(message) = reader.next().await.unwrap() {
            payloads.push(message.payload.to_vec());
        }
        payloads
    }

    fn edit_first_segment(folder: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
        let path = segment::path(&segment::partition_folder(folder, 0), Offset(0));
        let mut bytes = fs::read(&path).unwrap();
        edit(&mut bytes);
        fs::write(path, bytes).unwrap();
    }

    #[tokio::test]
    async fn a_write_torn_anywhere_costs_only_itself() {
        for lost in 1..segment::HEADER_BYTES + 4 {
            let folder = tempfile::tempdir().unwrap();
            publish(folder.path(), &[b"kept", b"torn"]).await;
            edit_first_segment(folder.path(), |bytes| bytes.truncate(bytes.len() - lost));
            publish(folder.path(), &[b"later"]).await;
            assert_eq!(read_all(folder.path()).await, [&b"kept"[..], b"later"], "{lost} lost");
        }
    }

    #[tokio::test]
    async fn damage_is_handed_on_and_what_follows_it_is_found() {
        let folder = tempfile::tempdir().unwrap();
        publish(folder.path(), &[b"first", b"second"]).await;
        edit_first_segment(folder.path(), |bytes| bytes[1] ^= 1);
        let payloads = read_all(folder.path()).await;
        assert!(payloads[0].ends_with(b"first"));
        assert_eq!(payloads[1..], [b"second"]);
    }

    #[tokio::test]
    async fn a_quiet_log_keeps_no_copy_of_what_is_stored() {
        let folder = tempfile::tempdir().unwrap();
        let log = LocalLog::open(folder.path()).unwrap();
        let parcel =
            Parcel { service: "s".into(), instance: "i".into(), payload: "private".into() };
        log.publish(&parcel).await.unwrap();
        let end = log.extents().await.unwrap()[&0].end;
        log.release([(0, end)].into()).await.unwrap();
        assert_eq!(log.extents().await.unwrap()[&0], end..end);
        log.publish(&parcel).await.unwrap();
        assert_eq!(read_all(folder.path()).await, [b"private"]);
    }

    #[tokio::test]
    async fn what_is_stored_leaves_the_disk() {
        let folder = tempfile::tempdir().unwrap();
        let full = vec![7; segment::FULL_BYTES as usize];
        publish(folder.path(), &[&full, b"small"]).await;
        let log = LocalLog::open(folder.path()).unwrap();
        let first_end = Offset((segment::HEADER_BYTES + full.len()) as i64);
        log.release([(0, Offset(first_end.0 - 1))].into()).await.unwrap();
        assert_eq!(read_all(folder.path()).await.len(), 2);
        log.release([(0, first_end)].into()).await.unwrap();
        assert_eq!(read_all(folder.path()).await, [b"small"]);
        assert_eq!(log.extents().await.unwrap()[&0].start, first_end);
    }
}
