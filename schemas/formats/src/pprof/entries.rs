//! Reads the three messages that make up nearly all of a pprof file, several times faster than prost.

use std::hint::select_unpredictable;

use super::proto::{Function, Label, Line, Location};
use crate::PprofError;

/// Bounds the room that is made for a sample's ids before they are counted.
const MOST_SHORT_BYTES: usize = 1 << 14;

/// The bytes are not the message that they should be.
pub struct Malformed;

impl From<Malformed> for PprofError {
    fn from(_: Malformed) -> Self {
        Self::Damaged("one of its samples, locations or functions cannot be read".to_owned())
    }
}

#[inline(always)]
pub fn varint(rest: &mut &[u8]) -> Result<u64, Malformed> {
    match **rest {
        [only @ ..0x80, ref after @ ..] => {
            *rest = after;
            Ok(only.into())
        }
        [low, high @ ..0x80, ref after @ ..] => {
            *rest = after;
            Ok(u64::from(low & 0x7f) | u64::from(high) << 7)
        }
        _ => {
            let (number, length) = long_varint(rest)?;
            *rest = &rest[length..];
            Ok(number)
        }
    }
}

/// With its length. It takes no `&mut`, which would keep every caller's slice out of registers.
fn long_varint(bytes: &[u8]) -> Result<(u64, usize), Malformed> {
    let mut number = 0;
    for (at, byte) in bytes.iter().take(10).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * at);
        // The tenth byte holds only the last bit.
        if *byte < if at == 9 { 2 } else { 0x80 } {
            return Ok((number, at + 1));
        }
    }
    Err(Malformed)
}

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Fixed,
}

#[inline(always)]
fn each_field<'a>(
    mut rest: &'a [u8],
    mut take: impl FnMut(u64, Value<'a>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    while !rest.is_empty() {
        let key = varint(&mut rest)?;
        let value = match key & 7 {
            0 => Value::Number(varint(&mut rest)?),
            2 => {
                let length = usize::try_from(varint(&mut rest)?).map_err(|_| Malformed)?;
                Value::Bytes(rest.split_off(..length).ok_or(Malformed)?)
            }
            1 => rest.split_off(..8).map(|_| Value::Fixed).ok_or(Malformed)?,
            5 => rest.split_off(..4).map(|_| Value::Fixed).ok_or(Malformed)?,
            _ => return Err(Malformed),
        };
        take(key >> 3, value)?;
    }
    Ok(())
}

/// Of a message whose fields from 1 to `N` are all numbers.
#[inline(always)]
fn numbers<const N: usize>(bytes: &[u8]) -> Result<[u64; N], Malformed> {
    let mut numbers = [0; N];
    each_field(bytes, |tag, value| {
        match (numbers.get_mut((tag as usize).wrapping_sub(1)), value) {
            (Some(slot), Value::Number(number)) => *slot = number,
            (Some(_), _) => return Err(Malformed),
            (None, _) => {}
        }
        Ok(())
    })?;
    Ok(numbers)
}

/// Packed or not.
#[inline(always)]
fn repeated(value: Value<'_>, mut push: impl FnMut(u64)) -> Result<(), Malformed> {
    match value {
        Value::Number(number) => push(number),
        Value::Bytes(mut rest) => {
            while !rest.is_empty() {
                push(varint(&mut rest)?);
            }
        }
        Value::Fixed => return Err(Malformed),
    }
    Ok(())
}

pub fn function(bytes: &[u8]) -> Result<Function, Malformed> {
    let [id, rest @ ..] = numbers::<5>(bytes)?;
    let [name, system_name, filename, start_line] = rest.map(|number| number as i64);
    Ok(Function { id, name, system_name, filename, start_line })
}

/// Room for one sample at a time.
#[derive(Default)]
pub struct Sample {
    /// It only grows, and its start is in use.
    location_ids: Vec<u64>,
    location_count: usize,
    pub values: Vec<i64>,
    pub labels: Vec<Label>,
}

impl Sample {
    /// Leaf first.
    pub fn location_ids(&self) -> &[u64] {
        &self.location_ids[..self.location_count]
    }

    fn push_location(&mut self, id: u64) {
        match self.location_ids.get_mut(self.location_count) {
            Some(slot) => *slot = id,
            None => self.location_ids.push(id),
        }
        self.location_count += 1;
    }

    /// Adds packed ids if each has one or two bytes, and says whether it did. Those lengths mix at
    /// random, so this does not branch on them.
    fn push_short_locations(&mut self, packed: &[u8]) -> bool {
        let most = self.location_count + packed.len();
        if self.location_ids.len() < most {
            self.location_ids.resize(most, 0);
        }
        let ids = &mut self.location_ids[self.location_count..most];
        let (mut count, mut previous, mut both_continue) = (0, 0u64, 0);
        for byte in packed.iter().map(|byte| u64::from(*byte)) {
            // After a first byte of two, the second overwrites this.
            ids[count] = select_unpredictable(previous < 0x80, byte, byte << 7 | previous & 0x7f);
            count += usize::from(byte < 0x80);
            both_continue |= previous & byte;
            previous = byte;
        }
        let are_short = (both_continue | previous) < 0x80;
        self.location_count += if are_short { count } else { 0 };
        are_short
    }
}

/// In place of what `sample` held.
pub fn sample(bytes: &[u8], sample: &mut Sample) -> Result<(), Malformed> {
    sample.location_count = 0;
    sample.values.clear();
    sample.labels.clear();
    each_field(bytes, |tag, value| match (tag, value) {
        (1, Value::Bytes(ids))
            if ids.len() <= MOST_SHORT_BYTES && sample.push_short_locations(ids) =>
        {
            Ok(())
        }
        (1, ids) => repeated(ids, |id| sample.push_location(id)),
        (2, values) => repeated(values, |value| sample.values.push(value as i64)),
        (3, Value::Bytes(label)) => numbers(label).map(|numbers| {
            let [key, text, num, num_unit] = numbers.map(|number| number as i64);
            sample.labels.push(Label { key, text, num, num_unit });
        }),
        (3, _) => Err(Malformed),
        _ => Ok(()),
    })
}

/// Not through [`numbers`], whose array is slow to read right after it is written.
#[inline(always)]
fn line(bytes: &[u8]) -> Result<Line, Malformed> {
    let mut line = Line { function_id: 0, line: 0 };
    each_field(bytes, |tag, value| {
        match (tag, value) {
            (1, Value::Number(id)) => line.function_id = id,
            (2, Value::Number(number)) => line.line = number as i64,
            (1 | 2, _) => return Err(Malformed),
            _ => {}
        }
        Ok(())
    })?;
    Ok(line)
}

/// In place of what `location` held.
#[inline(always)]
pub fn location(bytes: &[u8], location: &mut Location) -> Result<(), Malformed> {
    prost::Message::clear(location);
    each_field(bytes, |tag, value| {
        match (tag, value) {
            (1, Value::Number(id)) => location.id = id,
            (2, Value::Number(id)) => location.mapping_id = id,
            (3, Value::Number(address)) => location.address = address,
            (4, Value::Bytes(bytes)) => location.line.push(line(bytes)?),
            (1..=4, _) => return Err(Malformed),
            _ => {}
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::Message;

    use super::*;
    use crate::pprof::proto;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn packed_ids_read_as_prost_reads_them(
            fields in prop::collection::vec(
                prop::collection::vec(prop_oneof![4 => 0u8..0x80, 1 => 0x80u8..], 0..12), 0..3),
        ) {
            let field = |packed: &Vec<u8>| [&[10, packed.len() as u8], &packed[..]].concat();
            let bytes: Vec<u8> = fields.iter().flat_map(field).collect();
            let mut ours = Sample::default();
            let ours = sample(&bytes, &mut ours).ok().map(|()| ours.location_ids().to_vec());
            prop_assert_eq!(ours, proto::Sample::decode(&*bytes).ok().map(|own| own.location_id));
        }
    }

    #[test]
    fn a_number_has_at_most_64_bits() {
        let read = |last: &[u8]| varint(&mut &[&[0xff; 9], last].concat()[..]).ok();
        assert_eq!(read(&[1]), Some(u64::MAX));
        assert_eq!([read(&[]), read(&[2]), read(&[0x81, 0])], [None; 3]);
    }
}
