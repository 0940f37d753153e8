//! Puts the records of all cores in the order of time.

use linux_perf_event_reader::{EventRecord, RawData, RawEventRecord, RecordParseInfo, RecordType};
use rustix::time::{ClockId, clock_gettime};

use super::events::{Events, Kind};
use crate::host::Pid;

/// In nanoseconds, by the clock that records have.
pub(super) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(super) struct RawRecord {
    pub time: u64,
    pub kind: Kind,
    record_type: RecordType,
    misc: u16,
    layout: RecordParseInfo,
    bytes: Vec<u8>,
}

impl RawRecord {
    fn view(&self) -> RawEventRecord<'_> {
        RawEventRecord::new(self.record_type, self.misc, RawData::Single(&self.bytes), self.layout)
    }

    pub fn parse(&self) -> Option<EventRecord<'_>> {
        self.view().parse().ok()
    }

    /// With its process.
    pub fn thread(&self) -> Option<(Pid, Pid)> {
        let common = self.view().common_data().ok()?;
        common.pid.zip(common.tid)
    }
}

#[derive(Default)]
pub(super) struct Queue(Vec<RawRecord>);

impl Queue {
    /// Unless it is the last time, it keeps what another core may still precede.
    pub fn take(&mut self, all: &mut [&mut Events], is_last: bool) -> Vec<RawRecord> {
        let complete_until = if is_last { u64::MAX } else { now() };
        for events in all {
            let (kind, layout) = (events.kind, events.layout());
            events.drain(|record_type, misc, bytes| {
                let mut record = RawRecord {
                    time: 0,
                    kind,
                    record_type: RecordType(record_type),
                    misc,
                    layout,
                    bytes,
                };
                record.time = record.view().timestamp().unwrap_or(0);
                self.0.push(record);
            });
        }
        self.0.sort_by_key(|record| record.time);
        let later =
            self.0.split_off(self.0.partition_point(|record| record.time <= complete_until));
        std::mem::replace(&mut self.0, later)
    }
}
