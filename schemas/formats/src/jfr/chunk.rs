//! One self-contained part of a recording: its events and pools of constants.
//!
//! Invariant: every value takes a byte at least, so reading is linear whatever the types say.

use std::borrow::Cow;

use flamelake_model::limits::{MAX_ENTRIES, within};
use foldhash::HashMap;

use super::cursor::{Cursor, Text};
use super::header::{HEADER_BYTES, Header};
use super::metadata::{self, Class, ClassId, Classes, Field, Layout, MAX_NESTING, UNKNOWN_TYPE};
use crate::JfrError;

const METADATA_EVENT: ClassId = 0;
const POOLS_EVENT: ClassId = 1;

/// An entry of a pool.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(ClassId, i64);

pub enum Value<'a> {
    Number(i64),
    Text(Cow<'a, str>),
    Pooled(Key),
    /// Still encoded, with its length first.
    Array(&'a Field, Cursor<'a>),
    Record(Record<'a>),
    Other,
}

/// An event, or a constant with fields.
pub struct Record<'a> {
    fields: &'a [Field],
    values: Vec<Value<'a>>,
}

impl<'a> Record<'a> {
    pub fn get(&self, name: &str) -> Option<&Value<'a>> {
        self.values.get(self.fields.iter().position(|field| &*field.name == name)?)
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        if let Value::Number(number) = self.get(name)? { Some(*number) } else { None }
    }

    pub fn key(&self, name: &str) -> Option<Key> {
        if let Value::Pooled(key) = self.get(name)? { Some(*key) } else { None }
    }
}

pub struct Chunk<'a> {
    pub header: Header,
    pub classes: Classes,
    body: &'a [u8],
    string_class: Option<ClassId>,
    constants: HashMap<Key, Cursor<'a>>,
}

impl<'a> Chunk<'a> {
    /// `bytes` are the `header.size` bytes that start with the header.
    pub fn read(header: Header, bytes: &'a [u8]) -> Result<Self, JfrError> {
        let (METADATA_EVENT, event) = next_event(&mut &bytes[header.metadata_at..])? else {
            return Err(JfrError::Damaged("a chunk's types are not where its header says"));
        };
        let classes = metadata::read(event)?;
        let strings = classes.iter().filter(|(_, class)| class.layout == Layout::Text);
        let string_class = strings.map(|(id, _)| *id).min();
        let body = &bytes[HEADER_BYTES..];
        let mut chunk = Self { header, classes, body, string_class, constants: HashMap::default() };
        let mut constants = HashMap::default();
        let mut rest = body;
        while !rest.is_empty() {
            match next_event(&mut rest)? {
                (POOLS_EVENT, event) => chunk.index_pools(event, &mut constants)?,
                (METADATA_EVENT, _) => {}
                (id, _) => _ = chunk.class(id)?,
            }
        }
        chunk.constants = constants;
        Ok(chunk)
    }

    fn index_pools(
        &self,
        mut event: Cursor<'a>,
        constants: &mut HashMap<Key, Cursor<'a>>,
    ) -> Result<(), JfrError> {
        for _start_duration_and_link in 0..3 {
            event.varint()?;
        }
        let _purpose = event.byte()?;
        for _ in 0..event.count()? {
            let class = event.varint()?;
            for _ in 0..event.count()? {
                constants.entry(Key(class, event.varint()?)).or_insert(event);
                within(constants.len(), MAX_ENTRIES, "constants in a chunk")?;
                self.skip(class, &mut event, 0)?;
            }
        }
        Ok(())
    }

    fn class(&self, id: ClassId) -> Result<&Class, JfrError> {
        self.classes.get(&id).ok_or(UNKNOWN_TYPE)
    }

    /// Visits, in the file's order, the events whose type's name `pick` gives a meaning to.
    pub fn events<'c, T: Copy>(
        &'c self,
        pick: impl Fn(&str) -> Option<T>,
        mut visit: impl FnMut(T, &Record<'c>) -> Result<(), JfrError>,
    ) -> Result<(), JfrError> {
        let picked = self.classes.iter().filter(|(id, _)| **id > POOLS_EVENT);
        let picked: HashMap<_, _> =
            picked.filter_map(|(id, class)| Some((*id, (pick(&class.name)?, class)))).collect();
        let mut rest = self.body;
        while !rest.is_empty() {
            let (id, mut event) = next_event(&mut rest)?;
            if let Some((meaning, class)) = picked.get(&id) {
                visit(*meaning, &self.record(class, &mut event)?)?;
            }
        }
        Ok(())
    }

    /// As in the JDK, a key that no pool holds is null.
    pub fn constant(&self, key: Key) -> Result<Value<'_>, JfrError> {
        self.constants.get(&key).map_or(Ok(Value::Other), |at| self.value(key.0, &mut { *at }))
    }

    /// One element of `field`, or its only value.
    pub fn item<'c>(&'c self, field: &Field, at: &mut Cursor<'c>) -> Result<Value<'c>, JfrError> {
        match field.pooled {
            true => Ok(Value::Pooled(Key(field.class, at.varint()?))),
            false => self.value(field.class, at),
        }
    }

    fn value<'c>(&'c self, id: ClassId, at: &mut Cursor<'c>) -> Result<Value<'c>, JfrError> {
        let class = self.class(id)?;
        Ok(match class.layout {
            Layout::Byte => Value::Number(at.byte()?.into()),
            Layout::Int => Value::Number((at.varint()? as i32).into()),
            Layout::Long => Value::Number(at.varint()?),
            Layout::Opaque(size) => at.take(size).map(|_| Value::Other)?,
            Layout::Text => match at.text()? {
                Text::Inline(text) => Value::Text(text),
                Text::Pooled(key) => Value::Pooled(Key(self.string_class.unwrap_or(id), key)),
            },
            Layout::Fields => Value::Record(self.record(class, at)?),
        })
    }

    /// Records within it are passed over, so this does not recurse.
    fn record<'c>(&'c self, class: &'c Class, at: &mut Cursor<'c>) -> Result<Record<'c>, JfrError> {
        let mut values = Vec::with_capacity(class.fields.len());
        for field in &class.fields {
            values.push(if field.array {
                let start = *at;
                self.skip_field(field, at, 0).map(|()| Value::Array(field, start))?
            } else if !field.pooled && self.class(field.class)?.layout == Layout::Fields {
                self.skip_field(field, at, 0).map(|()| Value::Other)?
            } else {
                self.item(field, at)?
            });
        }
        Ok(Record { fields: &class.fields, values })
    }

    fn skip(&self, id: ClassId, at: &mut Cursor<'_>, depth: usize) -> Result<(), JfrError> {
        within(depth, MAX_NESTING, "levels of nesting")?;
        let class = self.class(id)?;
        match class.layout {
            Layout::Byte => at.byte().map(drop),
            Layout::Int | Layout::Long => at.varint().map(drop),
            Layout::Opaque(size) => at.take(size).map(drop),
            Layout::Text => at.text().map(drop),
            Layout::Fields if class.fields.is_empty() => {
                Err(JfrError::Damaged("it holds a value of a type without fields"))
            }
            Layout::Fields => class.fields.iter().try_for_each(|f| self.skip_field(f, at, depth)),
        }
    }

    fn skip_field(&self, field: &Field, at: &mut Cursor<'_>, depth: usize) -> Result<(), JfrError> {
        let count = if field.array { at.count()? } else { 1 };
        (0..count).try_for_each(|_| match field.pooled {
            true => at.varint().map(drop),
            false => self.skip(field.class, at, depth + 1),
        })
    }
}

/// An event's type, and its fields.
fn next_event<'a>(rest: &mut &'a [u8]) -> Result<(ClassId, Cursor<'a>), JfrError> {
    let size = usize::try_from(Cursor(rest).varint()?).unwrap_or(usize::MAX);
    let bytes = rest.split_off(..size);
    let mut event = Cursor(bytes.ok_or(JfrError::Damaged("an event runs past its chunk's end"))?);
    let _size = event.varint()?;
    Ok((event.varint()?, event))
}
