//! Reads the log while other processes append to it.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flamelake_model::checkpoint::{Offset, Partition};

use super::segment;
use crate::{Event, Message};

/// The wait doubles while nothing comes. In a burst, writers soon run out of room if it is long.
const SHORTEST_WAIT: Duration = Duration::from_millis(8);
const LONGEST_WAIT: Duration = Duration::from_millis(50);

pub struct Tail {
    log: PathBuf,
    starts: BTreeMap<Partition, Offset>,
    /// Taken in turn, so that a busy partition cannot starve another.
    cursors: VecDeque<Cursor>,
    polls_since_listing: usize,
    wait: Duration,
}

impl Tail {
    pub fn new(log: &Path, starts: BTreeMap<Partition, Offset>) -> Self {
        Self {
            log: log.to_owned(),
            starts,
            cursors: VecDeque::new(),
            polls_since_listing: 0,
            wait: SHORTEST_WAIT,
        }
    }

    pub fn poll(&mut self) -> io::Result<Option<Event>> {
        if self.polls_since_listing.is_multiple_of(64) {
            self.add_new_partitions()?;
        }
        self.polls_since_listing += 1;
        for _ in 0..self.cursors.len() {
            self.cursors.rotate_left(1);
            if let Some(event) = self.cursors[0].poll()? {
                self.wait = SHORTEST_WAIT;
                return Ok(Some(event));
            }
        }
        self.polls_since_listing = 0;
        std::thread::sleep(self.wait);
        self.wait = LONGEST_WAIT.min(self.wait * 2);
        Ok(None)
    }

    fn add_new_partitions(&mut self) -> io::Result<()> {
        for partition in segment::partitions(&self.log)? {
            if self.cursors.iter().all(|cursor| cursor.partition != partition) {
                self.cursors.push_back(Cursor {
                    partition,
                    folder: segment::partition_folder(&self.log, partition),
                    offset: self.starts.get(&partition).copied().unwrap_or(Offset(0)),
                    segment: None,
                    told_end: false,
                });
            }
        }
        Ok(())
    }
}

struct Cursor {
    partition: Partition,
    folder: PathBuf,
    offset: Offset,
    segment: Option<(Offset, File)>,
    told_end: bool,
}

impl Cursor {
    fn poll(&mut self) -> io::Result<Option<Event>> {
        let message = self.advance()?;
        let told_end = std::mem::replace(&mut self.told_end, message.is_none());
        Ok(message.map(Event::Message).or((!told_end).then_some(Event::End(self.partition))))
    }

    fn advance(&mut self) -> io::Result<Option<Message>> {
        loop {
            if let Some(message) = self.read()? {
                return Ok(Some(message));
            }
            let bases = segment::bases(&self.folder)?.into_iter();
            let next = match &self.segment {
                Some((current, _)) => bases.clone().find(|base| base > current),
                None => bases.clone().rfind(|base| *base <= self.offset).or(bases.min()),
            };
            let Some(base) = next else { return Ok(None) };
            // The writer may have finished this segment since the read above.
            if let Some(message) = self.read()? {
                return Ok(Some(message));
            }
            match File::open(segment::path(&self.folder, base)) {
                // Another ingester has stored and freed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => self.segment = Some((base, opened?)),
            }
            self.offset = self.offset.max(base);
        }
    }

    fn read(&mut self) -> io::Result<Option<Message>> {
        let Some((base, file)) = &self.segment else { return Ok(None) };
        Ok(segment::read(file, *base, self.offset)?.map(|(payload, next)| {
            let offset = std::mem::replace(&mut self.offset, next);
            Message { partition: self.partition, offset, next, payload: payload.into() }
        }))
    }
}
