//! Resumes a bus from stored checkpoints, which it trusts only after checking them.

use std::collections::BTreeMap;
use std::ops::Range;

use flamelake_model::checkpoint::{Checkpoint, Checkpoints, Gap, Offset, Partition, Witness};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Bus, BusError, Event, Message, Partitions, Reader};

pub struct Follower {
    reader: Reader,
    checkpoints: Checkpoints,
    /// For partitions not yet read to where they ended at the start, that end.
    backlog: BTreeMap<Partition, Offset>,
    gaps: Vec<Gap>,
}

impl Follower {
    pub async fn open(bus: &dyn Bus, stored: &Checkpoints) -> Result<Self, BusError> {
        Self::open_part(bus, stored, None).await
    }

    /// With `own`, it reads those partitions alone.
    pub async fn open_part(
        bus: &dyn Bus,
        stored: &Checkpoints,
        own: Option<&Partitions>,
    ) -> Result<Self, BusError> {
        let name = bus.name().await?;
        let mut extents = bus.extents().await?;
        extents.retain(|partition, _| own.is_none_or(|own| own.contains(partition)));
        let trusted = trusted_checkpoints(bus, stored, &extents).await?;
        let mut checkpoints = stored.clone();
        let mut gaps = Vec::new();
        let mut starts = BTreeMap::new();
        for (&partition, extent) in &extents {
            let wanted = match (trusted.get(&partition), stored.get(&partition)) {
                (Some(checkpoint), _) => checkpoint.next,
                (None, None) => Offset(0),
                (None, Some(_)) => {
                    tracing::warn!(
                        "{name} partition {partition} is not the one that was read before; \
                         reading it from its beginning"
                    );
                    checkpoints.insert(partition, Checkpoint { next: extent.start, last: None });
                    Offset(0)
                }
            };
            if wanted < extent.start {
                gaps.push(Gap { bus: name.clone(), partition, from: wanted, to: extent.start });
                checkpoints.insert(partition, Checkpoint { next: extent.start, last: None });
            }
            starts.insert(partition, wanted.max(extent.start));
        }
        let ends = extents.iter().map(|(partition, extent)| (*partition, extent.end));
        let backlog = ends.filter(|(partition, end)| starts[partition] < *end).collect();
        let reader = if own.is_some() { bus.read_only(starts) } else { bus.read(starts) }.await?;
        Ok(Self { reader, checkpoints, backlog, gaps })
    }

    /// Whether the bus is still the one that these came from, as far as it can tell.
    pub async fn can_trust(bus: &dyn Bus, stored: &Checkpoints) -> Result<bool, BusError> {
        let extents = bus.extents().await?;
        let gone = stored.keys().filter(|partition| !extents.contains_key(partition)).count();
        Ok(trusted_checkpoints(bus, stored, &extents).await?.len() + gone == stored.len())
    }

    /// `None` when a partition has nothing more for now. Cancel safe.
    pub async fn next(&mut self) -> Result<Option<Message>, BusError> {
        match self.reader.next().await? {
            Event::End(partition) => {
                self.backlog.remove(&partition);
                Ok(None)
            }
            Event::Message(message) => {
                let checkpoint = Checkpoint { next: message.next, last: Some(witness(&message)) };
                self.checkpoints.insert(message.partition, checkpoint);
                self.backlog.retain(|at, end| *at != message.partition || message.next < *end);
                Ok(Some(message))
            }
        }
    }

    /// What to store with the messages returned so far.
    pub fn checkpoints(&self) -> &Checkpoints {
        &self.checkpoints
    }

    /// Whether all that the bus held at the start has been returned.
    pub fn is_drained(&self) -> bool {
        self.backlog.is_empty()
    }

    pub fn take_gaps(&mut self) -> Vec<Gap> {
        std::mem::take(&mut self.gaps)
    }
}

fn witness(message: &Message) -> Witness {
    Witness { offset: message.offset, hash: xxh3_64(&message.payload) as u32 }
}

/// Leaves out each checkpoint that is past its partition's end, or whose last record has changed.
async fn trusted_checkpoints(
    bus: &dyn Bus,
    stored: &Checkpoints,
    extents: &BTreeMap<Partition, Range<Offset>>,
) -> Result<Checkpoints, BusError> {
    let mut trusted = stored.clone();
    trusted.retain(|at, checkpoint| extents.get(at).is_some_and(|e| checkpoint.next <= e.end));
    let witnesses = trusted.iter().filter_map(|(at, checkpoint)| Some((*at, checkpoint.last?)));
    let mut unchecked: BTreeMap<Partition, Witness> =
        witnesses.filter(|(at, last)| extents[at].contains(&last.offset)).collect();
    if unchecked.is_empty() {
        return Ok(trusted);
    }
    let start = |at, end| unchecked.get(at).map_or(end, |last: &Witness| last.offset);
    let mut reader =
        bus.read_only(extents.iter().map(|(at, e)| (*at, start(at, e.end))).collect()).await?;
    while !unchecked.is_empty() {
        let (partition, found) = match reader.next().await? {
            Event::Message(message) => (message.partition, Some(witness(&message))),
            Event::End(partition) => (partition, None),
        };
        if let Some(expected) = unchecked.remove(&partition).filter(|one| Some(*one) != found) {
            // The record may only have been freed since the extents were read.
            let extent = bus.extents().await?.remove(&partition);
            if extent.is_none_or(|extent| extent.start <= expected.offset) {
                trusted.remove(&partition);
            }
        }
    }
    Ok(trusted)
}
