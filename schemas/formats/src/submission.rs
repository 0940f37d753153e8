//! From a profile to a record: whose it is, and when it was taken.

use std::time::Duration;

use flamelake_model::frame::base_name;
use flamelake_model::limits::MAX_CLOCK_LEAD;
use flamelake_model::record::{AheadOfClock, Header, Original};
use flamelake_model::{Labels, Origin, ProfileId, Record, Source, UnixNanos};

use crate::archive::Entry;
use crate::folded::{BASE, COMPARISON, SIDE};
use crate::names::{Name, Number};
use crate::{Decoded, Defaults, FileError, Hints, file};

/// The service of a profile that names neither a service nor a binary.
pub const UNKNOWN_SERVICE: &str = "unknown";

/// What the sender says about a file.
#[derive(Debug, Clone)]
pub struct Submission {
    pub source: Source,
    /// With `service` and `instance`, if given.
    pub labels: Labels,
    /// Names the instance when no label does.
    pub peer: String,
    /// Overrides the time in the file.
    pub time: Option<UnixNanos>,
    /// Overrides the duration in the file.
    pub length: Option<Duration>,
    pub hints: Hints,
}

/// A record, and what whoever sent its file should know of how it was read.
pub struct Filed {
    pub record: Record,
    pub notes: Vec<String>,
}

impl Submission {
    /// Reads any format. An import keeps the bytes as its original.
    pub fn to_record(&self, bytes: &[u8], now: UnixNanos) -> Result<Record, FileError> {
        Ok(self.file(bytes, &Defaults::default(), now)?.record)
    }

    fn file(&self, bytes: &[u8], defaults: &Defaults, now: UnixNanos) -> Result<Filed, FileError> {
        let mut hints = self.hints.clone();
        let contention =
            self.name().map(|n| n.kind).filter(|kind| ["mutex", "block"].contains(kind));
        hints.type_name = hints.type_name.or(contention.map(str::to_owned));
        let mut decoded = file::decode(bytes, &hints)?;
        let mut notes = std::mem::take(&mut decoded.notes);
        let mut record = self.record_with(decoded, defaults, now)?;
        if record.header.origin.labels.get(SIDE).is_some_and(|side| side == COMPARISON) {
            notes.push(format!("To compare the two sides: flamelake diff --base-select {SIDE}={BASE} --select {SIDE}={COMPARISON}"));
        }
        if self.source == Source::Import {
            record.originals.push(Original { name: hints.file_name, bytes: bytes.to_vec() });
        }
        Ok(Filed { record, notes })
    }

    /// For one entry of the archive that this submission is about.
    pub fn file_entry(&self, entry: &Entry, now: UnixNanos) -> Result<Filed, FileError> {
        let mut own = self.clone();
        base_name(&entry.name).clone_into(&mut own.hints.file_name);
        own.file(entry.content.as_ref().map_err(Clone::clone)?, &entry.defaults, now)
    }

    /// For a profile that is decoded already. It has no originals.
    pub fn record(&self, decoded: Decoded, now: UnixNanos) -> Result<Record, FileError> {
        self.record_with(decoded, &Defaults::default(), now)
    }

    fn name(&self) -> Option<Name<'_>> {
        Name::parse(&self.hints.file_name).filter(|_| self.source == Source::Import)
    }

    fn record_with(
        &self,
        Decoded { mut profile, start, binary, .. }: Decoded,
        defaults: &Defaults,
        now: UnixNanos,
    ) -> Result<Record, FileError> {
        profile.duration = self.length.unwrap_or(profile.duration);
        let (name, latest) = (self.name(), now + MAX_CLOCK_LEAD);
        let name = name.as_ref();
        let is_dated = |name: &&Name<'_>| {
            name.number == Number::Time || defaults.numbers == Some(Number::Time)
        };
        let named_time = name.filter(is_dated).and_then(|name| name.time);
        let implied = named_time.into_iter().chain(defaults.time).find(|time| *time <= latest);
        let start = self.time.or(start).or(implied);
        match start {
            Some(start) if start > latest => return Err(AheadOfClock(start).into()),
            Some(start) if start.0 < 0 => return Err(FileError::Ancient(start)),
            _ => {}
        }
        let service = name.map(|name| name.service).or(defaults.service.as_deref());
        let instance = name.and_then(|n| n.instance.as_deref()).or(defaults.instance.as_deref());
        let origin = Origin::from_labels(
            defaults.labels.clone().into_iter().chain(self.labels.clone()).collect(),
            service.or(binary.as_deref()).unwrap_or(UNKNOWN_SERVICE),
            instance.unwrap_or(&self.peer),
        )?;
        // A file imported twice is one profile. An idle program pushes equal ones again and again.
        let identifying_time = start.or((self.source != Source::Import).then_some(now));
        let id = ProfileId::of_content(&origin, identifying_time, &profile);
        let header = Header {
            time_substituted: start.is_none(),
            ..Header::new(id, origin, start.unwrap_or(now), self.source)
        };
        Ok(Record { header, profile, originals: Vec::new() })
    }
}
