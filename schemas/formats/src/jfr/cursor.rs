//! JFR's numbers and strings.

use std::borrow::Cow;

use crate::JfrError;

const OVERRUN: JfrError = JfrError::Damaged("a value runs past the end of its event");

/// The bytes not yet read.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

pub enum Text<'a> {
    /// Empty for Java's null too.
    Inline(Cow<'a, str>),
    /// A key in the pool of strings.
    Pooled(i64),
}

impl<'a> Cursor<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], JfrError> {
        self.0.split_off(..length).ok_or(OVERRUN)
    }

    pub fn byte(&mut self) -> Result<u8, JfrError> {
        self.0.split_off_first().copied().ok_or(OVERRUN)
    }

    /// Unlike protobuf's, it ends at its ninth byte, all of whose bits count.
    pub fn varint(&mut self) -> Result<i64, JfrError> {
        let mut value = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.byte()?;
            value |= i64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Ok(value | i64::from(self.byte()?) << 56)
    }

    /// The number of items that follow. Each takes a byte at least, which bounds it.
    pub fn count(&mut self) -> Result<usize, JfrError> {
        usize::try_from(self.varint()?).ok().filter(|count| *count <= self.0.len()).ok_or(OVERRUN)
    }

    pub fn text(&mut self) -> Result<Text<'a>, JfrError> {
        let encoding = self.byte()?;
        match encoding {
            0 | 1 => return Ok(Text::Inline(Cow::Borrowed(""))),
            2 => return Ok(Text::Pooled(self.varint()?)),
            3..=5 => {}
            _ => return Err(JfrError::Damaged("a string has an unknown encoding")),
        }
        let length = self.count()?;
        Ok(Text::Inline(match encoding {
            3 => java_utf8(self.take(length)?),
            4 => {
                let units = (0..length).map(|_| Ok(self.varint()? as u16));
                String::from_utf16_lossy(&units.collect::<Result<Vec<_>, JfrError>>()?).into()
            }
            _ => self.take(length)?.iter().copied().map(char::from).collect(),
        }))
    }
}

/// The JVM's UTF-8 is not quite valid, and Linux cuts thread names anywhere. As in pprof files,
/// such bytes become `\xfe`, so that names which differ stay apart.
fn java_utf8(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(
        |_| {
            let parts = bytes.utf8_chunks();
            parts.map(|part| format!("{}{}", part.valid(), part.invalid().escape_ascii())).collect()
        },
        Cow::Borrowed,
    )
}
