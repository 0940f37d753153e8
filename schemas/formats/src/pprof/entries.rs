//! Reads the three messages that make up nearly all of a pprof file, several times faster than prost.

use super::proto::{Function, Label, Line, Location, Sample};
use crate::PprofError;

/// The bytes are not the message that they should be.
pub struct Malformed;

impl From<Malformed> for PprofError {
    fn from(_: Malformed) -> Self {
        Self::Damaged("one of its samples, locations or functions cannot be read".to_owned())
    }
}

#[inline(always)]
fn varint(rest: &mut &[u8]) -> Result<u64, Malformed> {
    match **rest {
        [only @ ..0x80, ref after @ ..] => {
            *rest = after;
            Ok(only.into())
        }
        [low, high @ ..0x80, ref after @ ..] => {
            *rest = after;
            Ok(u64::from(low & 0x7f) | u64::from(high) << 7)
        }
        _ => prost::encoding::decode_varint(rest).map_err(|_| Malformed),
    }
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

/// In place of what `sample` held.
pub fn sample(bytes: &[u8], sample: &mut Sample) -> Result<(), Malformed> {
    prost::Message::clear(sample);
    each_field(bytes, |tag, value| match (tag, value) {
        (1, ids) => repeated(ids, |id| sample.location_id.push(id)),
        (2, values) => repeated(values, |value| sample.value.push(value as i64)),
        (3, Value::Bytes(label)) => numbers(label).map(|numbers| {
            let [key, text, num, num_unit] = numbers.map(|number| number as i64);
            sample.label.push(Label { key, text, num, num_unit });
        }),
        (3, _) => Err(Malformed),
        _ => Ok(()),
    })
}

/// In place of what `location` held.
pub fn location(bytes: &[u8], location: &mut Location) -> Result<(), Malformed> {
    prost::Message::clear(location);
    each_field(bytes, |tag, value| {
        match (tag, value) {
            (1, Value::Number(id)) => location.id = id,
            (2, Value::Number(id)) => location.mapping_id = id,
            (3, Value::Number(address)) => location.address = address,
            (4, Value::Bytes(line)) => {
                let [function_id, line] = numbers(line)?;
                location.line.push(Line { function_id, line: line as i64 });
            }
            (1..=4, _) => return Err(Malformed),
            _ => {}
        }
        Ok(())
    })
}
