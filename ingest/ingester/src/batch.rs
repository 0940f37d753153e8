//! Records on their way into one commit. No IO.

use std::collections::BTreeMap;

use bytes::Bytes;
use flamelake_schemas::{Hour, ProfileId, Record};
use flamelake_store::block::{Block, BlockBuilder};
use foldhash::HashMap;

/// Roughly the memory that a batch may take.
const FULL_BYTES: usize = 96 << 20;
/// A sample and its share of the tree.
const BYTES_PER_SAMPLE: usize = 96;
const BYTES_PER_ROW: usize = 1024;
const FULL_BLOCKS: usize = 256;

#[derive(Default)]
pub struct Batch {
    builders: BTreeMap<(String, Hour), BlockBuilder>,
    /// Whether each id is here as a success.
    seen: HashMap<ProfileId, bool>,
    bytes: usize,
    pub(crate) duplicates: usize,
    /// Payloads that are not records, and why.
    pub(crate) undecodable: Vec<(Bytes, String)>,
}

/// An id counts once, but a success supersedes a failure.
pub(crate) fn is_new(succeeded: bool, known_success: Option<&bool>) -> bool {
    known_success.is_none_or(|known| succeeded && !known)
}

impl Batch {
    /// Says whether the record is new to this batch.
    pub fn add(&mut self, record: Record) -> bool {
        let header = &record.header;
        if !is_new(header.status.is_ok(), self.seen.get(&header.id)) {
            self.duplicates += 1;
            return false;
        }
        self.seen.insert(header.id, header.status.is_ok());
        let per_measure = BYTES_PER_ROW + record.profile.samples().len() * BYTES_PER_SAMPLE;
        self.bytes += record.profile.measures().len() * per_measure;
        self.bytes += record.original.as_ref().map_or(0, |original| original.bytes.len());
        let place = (header.origin.service.clone(), header.time.hour());
        let builder = self.builders.entry(place);
        builder
            .or_insert_with_key(|(service, hour)| BlockBuilder::new(service, *hour))
            .add_record(record);
        true
    }

    pub(crate) fn add_payload(&mut self, payload: Bytes) {
        match Record::decode(&payload) {
            Ok(record) => drop(self.add(record)),
            Err(error) => {
                self.bytes += BYTES_PER_ROW + payload.len();
                self.undecodable.push((payload, error.to_string()));
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES || self.builders.len() >= FULL_BLOCKS
    }

    pub(crate) fn into_blocks(self) -> Vec<Block> {
        self.builders.into_values().filter_map(BlockBuilder::finish).collect()
    }
}
