//! The export request. Its protobuf is looked over before prost reads it, since prost would
//! allocate 40 bytes for each byte of empty messages, and would misread an older sender's samples.

use flamelake_model::limits::{MAX_ENTRIES, within};
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, message, skip_field};
use prost::{DecodeError, Message};
use serde::{Deserialize, Serialize};

use super::OtlpError;
use super::proto::{Dictionary, Profile, ResourceProfiles};

const MAX_NUMBERS: usize = 32_000_000;
const MAX_NESTING: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExportRequest {
    pub resource_profiles: Vec<ResourceProfiles>,
    pub dictionary: Dictionary,
    #[serde(skip)]
    census: Census,
    /// Why the protobuf was left unread. prost's own error cannot carry a cause.
    #[serde(skip)]
    pub(super) refusal: Option<OtlpError>,
}

impl ExportRequest {
    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        let scopes = self.resource_profiles.iter().flat_map(|resource| &resource.scope_profiles);
        scopes.flat_map(|scope| &scope.profiles)
    }
}

impl Message for ExportRequest {
    fn encode_raw(&self, out: &mut impl BufMut) {
        message::encode_repeated(1, &self.resource_profiles, out);
        message::encode(2, &self.dictionary, out);
    }

    fn encoded_len(&self) -> usize {
        message::encoded_len_repeated(1, &self.resource_profiles)
            + message::encoded_len(2, &self.dictionary)
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let Some(Holds::Message(shape)) = holds(Shape::Request, tag) else {
            return skip_field(wire, tag, input, context);
        };
        let mut bytes = Vec::new();
        prost::encoding::bytes::merge(wire, &mut bytes, input, context)?;
        if self.refusal.is_none() {
            self.refusal = self.census.visit(shape, &bytes, 0).err();
        }
        match shape {
            _ if self.refusal.is_some() => {}
            Shape::Dictionary => self.dictionary.merge(&*bytes)?,
            _ => self.resource_profiles.push(ResourceProfiles::decode(&*bytes)?),
        }
        Ok(())
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Request,
    ResourceProfiles,
    ScopeProfiles,
    Profile,
    Sample,
    Dictionary,
    Mapping,
    Location,
    Stack,
    /// A resource too.
    Pairs,
    /// An attribute too.
    Pair,
    Value,
    Values,
    /// A string, or a message without lists.
    Flat,
}

enum Holds {
    Message(Shape),
    Varints,
    Timestamps,
}

/// The fields of [`super::proto`] that can take memory beyond their own bytes.
fn holds(shape: Shape, tag: u32) -> Option<Holds> {
    use Shape::*;
    Some(Holds::Message(match (shape, tag) {
        (Request, 1) => ResourceProfiles,
        (Request, 2) => Dictionary,
        (ResourceProfiles, 1) | (Value, 6) => Pairs,
        (ResourceProfiles, 2) => ScopeProfiles,
        (ScopeProfiles, 2) => Profile,
        (Profile, 2) => Sample,
        (Dictionary, 1) => Mapping,
        (Dictionary, 2) => Location,
        (Dictionary, 3..=5) | (Location, 3) => Flat,
        (Dictionary, 6) | (Pairs, 1) => Pair,
        (Dictionary, 7) => Stack,
        (Pair, 2) | (Values, 1) => Value,
        (Value, 5) => Values,
        (Profile, 11) | (Sample, 2 | 4) | (Mapping, 5) | (Location, 4) | (Stack, 1) => {
            return Some(Holds::Varints);
        }
        (Sample, 5) => return Some(Holds::Timestamps),
        _ => return None,
    }))
}

#[derive(Debug, Clone, Default)]
struct Census {
    entries: usize,
    numbers: usize,
}

/// How a request was read is no part of its content.
impl PartialEq for Census {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Census {
    fn visit(&mut self, shape: Shape, mut rest: &[u8], depth: usize) -> Result<(), OtlpError> {
        self.entries += 1;
        within(self.entries, MAX_ENTRIES, "messages and strings in a request")?;
        within(depth, MAX_NESTING, "levels of nesting")?;
        let damaged = |error: DecodeError| OtlpError::Damaged(error.to_string());
        while shape != Shape::Flat && !rest.is_empty() {
            let (tag, wire) = decode_key(&mut rest).map_err(damaged)?;
            let delimited = wire == WireType::LengthDelimited;
            // Field 3 was a list and is now the link, and field 4 the other way round. Senders
            // pack their lists, so a lone number there is an old link and not a value.
            if shape == Shape::Sample && matches!((tag, delimited), (3, true) | (4, false)) {
                return Err(OtlpError::OldProtocol);
            }
            let mut field = rest;
            skip_field(wire, tag, &mut rest, DecodeContext::default()).map_err(damaged)?;
            field = &field[..field.len() - rest.len()];
            if delimited {
                decode_varint(&mut field).map_err(damaged)?;
            }
            match holds(shape, tag) {
                Some(Holds::Message(inner)) if delimited => self.visit(inner, field, depth + 1)?,
                Some(Holds::Varints) => self.numbers += field.iter().filter(|b| **b < 0x80).count(),
                Some(Holds::Timestamps) => self.numbers += field.len() / 8,
                _ => {}
            }
            within(self.numbers, MAX_NUMBERS, "indices, values and timestamps in a request")?;
        }
        Ok(())
    }
}
