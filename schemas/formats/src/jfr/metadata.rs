//! A chunk's description of its own types. Nothing in it can be read without this.

use std::rc::Rc;

use flamelake_model::limits::{MAX_NAME_BYTES, within};
use foldhash::HashMap;

use super::cursor::{Cursor, Text};
use crate::JfrError;

/// The JDK's takes about 100 KiB.
const MAX_METADATA_BYTES: usize = 8 << 20;
/// Of elements here, and of values within values.
pub const MAX_NESTING: usize = 16;

pub const UNKNOWN_TYPE: JfrError = JfrError::Damaged("it uses a type that it does not describe");

pub type ClassId = i64;
pub type Classes = HashMap<ClassId, Class>;

pub struct Class {
    pub name: Rc<str>,
    pub layout: Layout,
    pub fields: Vec<Field>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Byte,
    Int,
    Long,
    /// Floating point, which no profile needs.
    Opaque(usize),
    Text,
    Fields,
}

pub struct Field {
    pub name: Rc<str>,
    pub class: ClassId,
    /// The value is a key in its class's pool.
    pub pooled: bool,
    pub array: bool,
}

/// `event` starts after the event's size and type.
pub fn read(mut event: Cursor<'_>) -> Result<Classes, JfrError> {
    within(event.0.len(), MAX_METADATA_BYTES, "bytes of type descriptions in a chunk")?;
    for _start_duration_and_id in 0..3 {
        event.varint()?;
    }
    let mut strings = Vec::new();
    for _ in 0..event.count()? {
        strings.push(match event.text()? {
            Text::Inline(text) if text.len() <= MAX_NAME_BYTES => Rc::from(text),
            // Anything longer is a description for people.
            _ => Rc::from(""),
        });
    }
    let mut reader = Reader { event, strings, classes: Classes::default() };
    reader.element(0)?;
    Ok(reader.classes)
}

struct Reader<'a> {
    event: Cursor<'a>,
    strings: Vec<Rc<str>>,
    classes: Classes,
}

impl Reader<'_> {
    fn string(&mut self) -> Result<Rc<str>, JfrError> {
        let index = usize::try_from(self.event.varint()?).ok();
        let string = index.and_then(|index| self.strings.get(index)).cloned();
        string.ok_or(JfrError::Damaged("a type's description names a missing string"))
    }

    /// Records a class, returns a field, and passes over any other element.
    fn element(&mut self, depth: usize) -> Result<Option<Field>, JfrError> {
        within(depth, MAX_NESTING, "levels of nesting")?;
        let kind = self.string()?;
        let (mut name, mut id, mut pooled, mut array) = (None, None, false, false);
        for _ in 0..self.event.count()? {
            let (key, value) = (self.string()?, self.string()?);
            match &*key {
                "name" => name = Some(value),
                "id" | "class" => id = value.parse().ok(),
                "constantPool" => pooled = &*value == "true",
                "dimension" => array = &*value != "0",
                _ => {}
            }
        }
        let mut fields = Vec::new();
        for _ in 0..self.event.count()? {
            fields.extend(self.element(depth + 1)?);
        }
        match (&*kind, name, id) {
            ("field", Some(name), Some(class)) => {
                return Ok(Some(Field { name, class, pooled, array }));
            }
            ("class", Some(name), Some(id)) => {
                self.classes.insert(id, Class { layout: layout(&name), name, fields });
            }
            ("field" | "class", ..) => return Err(JfrError::Damaged("a type lacks a name or id")),
            _ => {}
        }
        Ok(None)
    }
}

fn layout(class: &str) -> Layout {
    match class {
        "boolean" | "byte" => Layout::Byte,
        "char" | "short" | "int" => Layout::Int,
        "long" => Layout::Long,
        "float" => Layout::Opaque(4),
        "double" => Layout::Opaque(8),
        "java.lang.String" => Layout::Text,
        _ => Layout::Fields,
    }
}
