//! A store that fails, a bus in memory, and processes that run only when they are told to.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use flamelake_bus::{Bus, BusError, Event, Message, Parcel, Publisher, Reader};
use flamelake_model::checkpoint::{Offset, Partition};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::Notify;

use crate::support::Dice;

/// What all processes share.
#[derive(Debug, Default)]
pub struct Bucket {
    pub files: Arc<InMemory>,
    /// Puts that reported an error, and are still on their way.
    late: Mutex<Vec<(Path, PutPayload, PutOptions)>>,
}

impl Bucket {
    pub async fn land_late_puts(&self) {
        let late = std::mem::take(&mut *self.late.lock().unwrap());
        for (path, payload, options) in late {
            let _ = self.files.put_opts(&path, payload, options).await;
        }
    }
}

/// One process's way to the bucket. Each request takes a step before its effect, and one after.
#[derive(Debug)]
pub struct Line {
    bucket: Arc<Bucket>,
    /// One request in this many fails. Zero for none.
    fault_odds: u64,
    state: Mutex<(Dice, u64, Vec<Waker>)>,
    stalled: Notify,
}

fn fault() -> Error {
    Error::Generic { store: "simulation", source: "a planted fault".into() }
}

impl Line {
    pub fn new(bucket: &Arc<Bucket>, seed: u64, fault_odds: u64) -> Arc<Self> {
        let state = Mutex::new((Dice(seed), 0, Vec::new()));
        Arc::new(Self { bucket: bucket.clone(), fault_odds, state, stalled: Notify::new() })
    }

    /// `None` if the work stands still after so many steps, to go on in a later call or never.
    pub async fn run<T>(&self, steps: u64, work: impl Future<Output = T>) -> Option<T> {
        {
            let (_, left, waiting) = &mut *self.state.lock().unwrap();
            *left = steps;
            waiting.drain(..).for_each(Waker::wake);
        }
        let stalled = async {
            while self.state.lock().unwrap().2.is_empty() {
                self.stalled.notified().await;
            }
        };
        let done = tokio::select! { biased; done = work => Some(done), () = stalled => None };
        self.state.lock().unwrap().1 = 0;
        done
    }

    async fn step(&self) {
        let step = |context: &mut std::task::Context<'_>| {
            let (_, left, waiting) = &mut *self.state.lock().unwrap();
            if *left > 0 {
                *left -= 1;
                return Poll::Ready(());
            }
            waiting.push(context.waker().clone());
            self.stalled.notify_one();
            Poll::Pending
        };
        std::future::poll_fn(step).await;
    }

    /// Which of `kinds` faults strikes, if any.
    fn strikes(&self, kinds: u64) -> Option<u64> {
        let dice = &mut self.state.lock().unwrap().0;
        (self.fault_odds > 0 && dice.below(self.fault_odds) == 0).then(|| dice.below(kinds))
    }

    async fn request<T>(&self, effect: impl Future<Output = Result<T>>) -> Result<T> {
        self.step().await;
        let fails = self.strikes(2);
        if fails == Some(0) {
            return Err(fault());
        }
        let outcome = effect.await;
        self.step().await;
        if fails.is_some() { Err(fault()) } else { outcome }
    }
}

#[derive(Debug)]
pub struct Faulty(pub Arc<Line>);

impl std::fmt::Display for Faulty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a faulty store")
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let Bucket { files, late } = &*self.0.bucket;
        let put = async {
            match self.0.strikes(2) {
                None => files.put_opts(path, payload, options).await,
                Some(0) => {
                    late.lock().unwrap().push((path.clone(), payload, options));
                    Err(fault())
                }
                // The client lost the reply, tried again, and met its own file.
                Some(_) => {
                    let _ = files.put_opts(path, payload.clone(), options.clone()).await;
                    files.put_opts(path, payload, options).await
                }
            }
        };
        self.0.request(put).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.request(self.0.bucket.files.get_opts(path, options)).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let line = self.0.clone();
        let delete = move |path: Path| {
            let line = line.clone();
            async move { line.request(line.bucket.files.delete(&path)).await.map(|()| path) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (line, prefix) = (self.0.clone(), prefix.cloned());
        let list = async move {
            let files = line.request(async {
                line.bucket.files.list(prefix.as_ref()).try_collect::<Vec<_>>().await
            });
            files.await.map(|files| stream::iter(files).map(Ok))
        };
        stream::once(list).try_flatten().boxed()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("the store does not use it")
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unreachable!("the store does not use it")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("the store does not use it")
    }
}

/// Its first offset, and all that it ever held.
type Shelf = (i64, Vec<Bytes>);

/// Two partitions. Like the local log, it frees what is released.
#[derive(Default)]
pub struct MemoryBus(Mutex<[Shelf; 2]>);

#[async_trait]
impl Publisher for MemoryBus {
    async fn publish(&self, parcel: &Parcel) -> Result<(), BusError> {
        self.0.lock().unwrap()[parcel.service.len() % 2].1.push(parcel.payload.clone());
        Ok(())
    }
}

#[async_trait]
impl Bus for MemoryBus {
    async fn name(&self) -> Result<String, BusError> {
        Ok("memory".into())
    }

    async fn extents(&self) -> Result<BTreeMap<Partition, Range<Offset>>, BusError> {
        let extent = |(first, all): &Shelf| Offset(*first)..Offset(all.len() as i64);
        Ok((0..).zip(self.0.lock().unwrap().iter().map(extent)).collect())
    }

    async fn read(&self, starts: BTreeMap<Partition, Offset>) -> Result<Reader, BusError> {
        let mut events = Vec::new();
        for (partition, (_, all)) in (0..).zip(&*self.0.lock().unwrap()) {
            let messages = (0..).zip(all.clone()).skip(starts[&partition].0 as usize);
            events.extend(messages.map(|(at, payload)| {
                Event::Message(Message {
                    partition,
                    offset: Offset(at),
                    next: Offset(at + 1),
                    payload,
                })
            }));
            events.push(Event::End(partition));
        }
        let mut events = events.into_iter();
        Reader::spawn(move || {
            Ok(events.next().or_else(|| {
                std::thread::sleep(Duration::from_millis(20));
                None
            }))
        })
    }

    async fn release(&self, stored: BTreeMap<Partition, Offset>) -> Result<(), BusError> {
        for (partition, Offset(next)) in stored {
            let first = &mut self.0.lock().unwrap()[partition as usize].0;
            *first = next.max(*first);
        }
        Ok(())
    }
}
