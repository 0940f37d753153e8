//! Checked look-ups in a request's dictionary, and the budget that its profiles share.

use std::cell::Cell;

use flamelake_model::limits::{MAX_INFLATED_BYTES, MAX_STACK_FRAMES, within};
use foldhash::HashSet;

use super::proto::{Attribute, Dictionary, Profile};
use super::{ExportRequest, OtlpError};

/// What a table entry or label takes in memory, roughly, beside its text.
const ENTRY_BYTES: usize = 32;

pub struct Tables<'a> {
    pub dictionary: &'a Dictionary,
    /// The attributes of mappings, locations and profiles.
    foreign_attributes: HashSet<i32>,
    /// Profiles can all name one huge entry, so what they copy is limited for the whole request.
    text_bytes: Cell<usize>,
    stack_frames: Cell<usize>,
}

/// `None` for entry 0 of a table that the sender left out altogether.
pub fn entry<'a, T>(
    table: &'a [T],
    what: &'static str,
    index: i32,
) -> Result<Option<&'a T>, OtlpError> {
    match usize::try_from(index).ok().and_then(|index| table.get(index)) {
        None if index != 0 => Err(OtlpError::Missing { what, index }),
        entry => Ok(entry),
    }
}

impl<'a> Tables<'a> {
    pub fn new(request: &'a ExportRequest) -> Result<Self, OtlpError> {
        let dictionary = &request.dictionary;
        if dictionary.string_table.first().is_some_and(|first| !first.is_empty()) {
            return Err(OtlpError::damaged("the dictionary's first string is not the empty one"));
        }
        let mappings = dictionary.mapping_table.iter().map(|entry| &entry.attribute_indices);
        let locations = dictionary.location_table.iter().map(|entry| &entry.attribute_indices);
        let profiles = request.profiles().map(|profile| &profile.attribute_indices);
        let indices = mappings.chain(locations).chain(profiles).flatten().copied();
        let held = 0..dictionary.attribute_table.len() as i32;
        let foreign_attributes = indices.filter(|index| held.contains(index)).collect();
        let (text_bytes, stack_frames) = Default::default();
        Ok(Self { dictionary, foreign_attributes, text_bytes, stack_frames })
    }

    /// Every use of a string is charged, since the caller copies or hashes it.
    pub fn string(&self, index: i32) -> Result<&'a [u8], OtlpError> {
        let string = entry(&self.dictionary.string_table, "string", index)?;
        let string = string.map_or(&[][..], Vec::as_slice);
        self.charge_text(string.len()).map(|()| string)
    }

    pub fn attribute(&self, index: i32) -> Result<Option<&'a Attribute>, OtlpError> {
        self.charge_text(0)?;
        entry(&self.dictionary.attribute_table, "attribute", index)
    }

    pub fn charge_text(&self, bytes: usize) -> Result<(), OtlpError> {
        self.text_bytes.update(|used| used.saturating_add(ENTRY_BYTES + bytes));
        let what = "bytes of names and labels in a request";
        Ok(within(self.text_bytes.get(), MAX_INFLATED_BYTES, what)?)
    }

    pub fn charge_frames(&self, count: usize) -> Result<(), OtlpError> {
        self.stack_frames.update(|used| used.saturating_add(count));
        Ok(within(self.stack_frames.get(), MAX_STACK_FRAMES, "frames in a request's stacks")?)
    }

    /// An old sample with neither attributes nor link is valid protobuf today, and its values
    /// read as attributes. It then has no value, and either no timestamps or one for each
    /// "attribute", which are out of range or describe something else.
    pub fn has_old_samples(&self, profile: &Profile) -> bool {
        let held = 1..self.dictionary.attribute_table.len() as i32;
        let foreign = |index| !held.contains(index) || self.foreign_attributes.contains(index);
        !profile.samples.is_empty()
            && profile.samples.iter().all(|sample| {
                let (indices, times) = (&sample.attribute_indices, &sample.timestamps_unix_nano);
                let one_each = indices.len() == times.len() && indices.iter().all(foreign);
                sample.values.is_empty() && !indices.is_empty() && (times.is_empty() || one_each)
            })
    }
}
