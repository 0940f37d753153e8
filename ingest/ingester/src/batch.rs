//! Records on their way into one commit. No IO.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use flamelake_formats::file::decode_sent;
use flamelake_model::fleet::AgentReport;
use flamelake_model::record::SentPprof;
use flamelake_model::{Hour, Payload, ProfileId, Record, UnixNanos};
use flamelake_store::block::{Block, BlockBuilder, Keep, Stage};
use foldhash::HashMap;

use crate::sharing;

/// Roughly the memory that a batch may take.
const FULL_BYTES: usize = 96 << 20;
/// A sample and its share of the tree.
const BYTES_PER_SAMPLE: usize = 96;
const BYTES_PER_ROW: usize = 1024;
const BYTES_PER_BUILDER: usize = 8192;
const FULL_PLACES: usize = 256;

#[derive(Default)]
pub struct Batch {
    builders: BTreeMap<(String, Hour, Keep), BlockBuilder>,
    /// The hours and services that need blocks of their own. Services that can share one count as one.
    places: BTreeSet<(Hour, Option<String>)>,
    /// Whether each id is here as a success. An import is no repeat of a push, since it outlives it.
    seen: HashMap<(ProfileId, Keep), bool>,
    bytes: usize,
    pub(crate) duplicates: usize,
    /// Payloads that cannot be stored, and why.
    pub(crate) undecodable: Vec<(Bytes, String)>,
    /// Each agent's last.
    pub(crate) reports: BTreeMap<String, Arc<AgentReport>>,
}

/// An id counts once, but a success supersedes a failure.
pub(crate) fn is_new(succeeded: bool, known_success: Option<&bool>) -> bool {
    known_success.is_none_or(|known| succeeded && !known)
}

impl Batch {
    /// Says whether the record is new to this batch.
    pub fn add(&mut self, record: Record) -> bool {
        let header = &record.header;
        let identity = (header.id, Keep::of(header));
        if !is_new(header.status.is_ok(), self.seen.get(&identity)) {
            self.duplicates += 1;
            return false;
        }
        self.seen.insert(identity, header.status.is_ok());
        let per_measure = BYTES_PER_ROW + record.profile.samples().len() * BYTES_PER_SAMPLE;
        self.bytes += record.profile.measures().len() * per_measure;
        self.bytes += record.originals.iter().map(|original| original.bytes.len()).sum::<usize>();
        let place = (header.origin.service.clone(), header.time.hour(), Keep::of(header));
        let builder = self.builders.entry(place).or_insert_with_key(|(service, hour, keep)| {
            self.bytes += BYTES_PER_BUILDER;
            self.places.insert((*hour, (*keep != Keep::Rolling).then(|| service.clone())));
            BlockBuilder::new(*hour)
        });
        builder.add_record(record);
        true
    }

    /// Says whether it was meant as a profile.
    pub(crate) fn add_payload(
        &mut self,
        payload: Bytes,
        decoded: Option<Record>,
        now: UnixNanos,
    ) -> bool {
        let decoded = decoded.map(|record| Ok(Payload::Record(record.into())));
        let read_pprof = |sent: SentPprof<'_>| {
            decode_sent(&sent).map(|decoded| decoded.profile).map_err(|error| error.to_string())
        };
        let reason = match decoded.unwrap_or_else(|| Payload::decode_with(&payload, read_pprof)) {
            Ok(Payload::Record(record)) => match record.header.check_not_ahead(now) {
                Ok(()) => {
                    self.add(*record);
                    return true;
                }
                Err(error) => error.to_string(),
            },
            Ok(Payload::Report(report)) => {
                self.reports.insert(report.agent.clone(), Arc::new(report));
                return false;
            }
            Err(error) => error.to_string(),
        };
        self.bytes += BYTES_PER_ROW + payload.len();
        self.undecodable.push((payload, reason));
        true
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES || self.places.len() >= FULL_PLACES
    }

    pub(crate) fn into_blocks(self, stage: Stage) -> Vec<Block> {
        let blocks = self.builders.into_values().filter_map(BlockBuilder::finish).collect();
        if stage.sealed { blocks } else { sharing::share_small(blocks) }
    }
}
