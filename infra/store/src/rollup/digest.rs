//! The sum of some profiles by function, packed into about four bytes a node. No IO.
//!
//! A node is three varints: its frame and whether it is the last sibling, its total, and how far
//! before its siblings' start its children start. Siblings are neighbours.

use std::ops::Range;

use flamelake_model::{Frame, FrameId, pool};
use foldhash::HashMap;

use super::common_unit;
use super::piece::{Child, Link, MAX_PIECES_BYTES, NO_CHILDREN, Piece, TooManyPieces};
use crate::cache::Weighed;

/// A release that packs digests otherwise takes the next number, and passes these by.
const VERSION: u8 = 1;

pub struct Digest {
    /// With a name and nothing else.
    pub frames: Vec<Frame>,
    pub root: Child,
    pub unit: i64,
    pub is_signed: bool,
    bytes: Box<[u8]>,
}

impl Weighed for Digest {
    fn memory_bytes(&self) -> usize {
        // Names are shared with other digests.
        size_of::<Self>() + size_of_val(&*self.frames) + self.bytes.len()
    }
}

impl Digest {
    pub fn of(pieces: &[Piece]) -> Result<Self, TooManyPieces> {
        let unit = common_unit(pieces.iter().map(|piece| piece.unit().into()));
        let source = |piece| PackedPiece {
            piece,
            frames: vec![FrameId::NONE; piece.frames().len()],
            factor: piece.unit() / unit,
        };
        // The byte at zero is no node's, so that zero can mean no children.
        let mut packer = Packer {
            sources: pieces.iter().map(source).collect(),
            bytes: vec![0],
            ..Packer::default()
        };
        let counts = packer.sources.iter().map(|source| source.scaled(source.piece.root().count));
        let count = counts.fold(0, i128::saturating_add);
        let root = Child { frame: FrameId::NONE, count, link: packer.pack()? };
        let is_signed = pieces.iter().any(Piece::is_signed);
        Ok(Self { frames: packer.frames, root, unit, is_signed, bytes: packer.bytes.into() })
    }

    /// Its version, then one zstd frame: the root, the names and the nodes.
    pub fn encode(&self, zstd_level: i32) -> std::io::Result<Vec<u8>> {
        let (mut body, Child { count, link, .. }) = (Vec::new(), self.root);
        let head = [
            self.is_signed.into(),
            self.unit as u128,
            count as u128,
            link.0.into(),
            self.frames.len() as u128,
        ];
        head.into_iter().for_each(|number| put(&mut body, number));
        for name in self.frames.iter().map(Frame::name) {
            put(&mut body, name.len() as u128);
            body.extend(name.as_bytes());
        }
        body.extend(&self.bytes);
        Ok([&[VERSION][..], &zstd::bulk::compress(&body, zstd_level)?].concat())
    }

    /// `None` for another release's. The bytes are trusted, so their checksum must have been checked.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let body = zstd::stream::decode_all(bytes.strip_prefix(&[VERSION])?).ok()?;
        let mut rest = body.as_slice();
        let [is_signed, unit, count, link, frames] = [(); 5].map(|()| take(&mut rest));
        let name = |_| {
            let length = take(&mut rest) as usize;
            str::from_utf8(rest.split_off(..length)?).ok()
        };
        let names: Vec<&str> = (0..frames).map(name).collect::<Option<_>>()?;
        let frame = |function| Frame { function, line: 0, inlined: false };
        Some(Self {
            frames: pool::named(&names).into_iter().map(frame).collect(),
            root: Child { frame: FrameId::NONE, count: count as i128, link: Link(link as u32) },
            unit: unit as i64,
            is_signed: is_signed != 0,
            bytes: rest.into(),
        })
    }

    /// Takes the sibling at `at`, and moves on. `first` is where the siblings start.
    #[inline(always)]
    pub fn next(&self, first: Link, at: &mut Link) -> Child {
        let mut rest = &self.bytes[at.0 as usize..];
        let (head, count, back) = (take(&mut rest), take(&mut rest), take(&mut rest) as u32);
        *at =
            if head & 1 == 1 { NO_CHILDREN } else { Link((self.bytes.len() - rest.len()) as u32) };
        Child {
            frame: FrameId((head >> 1) as u32),
            count: (count >> 1) as i128 ^ -((count & 1) as i128),
            link: if back == 0 { NO_CHILDREN } else { Link(first.0 - back) },
        }
    }

    pub fn touch(&self, link: Link) -> u32 {
        self.bytes[link.0 as usize].into()
    }
}

#[inline(always)]
fn take(rest: &mut &[u8]) -> u128 {
    let (number, length) = match **rest {
        [only @ ..0x80, ..] => (only.into(), 1),
        [low, high @ ..0x80, ..] => (u128::from(low & 0x7f) | u128::from(high) << 7, 2),
        _ => {
            let length = 1 + rest.iter().take_while(|byte| **byte >= 0x80).count();
            let bytes = rest[..length].iter().rev();
            (bytes.fold(0, |number, byte| number << 7 | u128::from(byte & 0x7f)), length)
        }
    };
    *rest = &rest[length..];
    number
}

#[inline(always)]
fn put(bytes: &mut Vec<u8>, mut number: u128) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

struct PackedPiece<'a> {
    piece: &'a Piece,
    /// Ours for each of its frames, once that is met.
    frames: Vec<FrameId>,
    /// Its unit, in ours.
    factor: i64,
}

impl PackedPiece<'_> {
    #[inline(always)]
    fn scaled(&self, count: i128) -> i128 {
        if self.factor == 1 { count } else { count.saturating_mul(self.factor.into()) }
    }
}

/// Siblings that are written once all their children are.
struct Family {
    /// Where they start in `nodes`, and the next to open.
    first: usize,
    next: usize,
    /// How many `cursors` there were before theirs.
    cursors: usize,
}

#[derive(Default)]
struct Packer<'a> {
    sources: Vec<PackedPiece<'a>>,
    frames: Vec<Frame>,
    frame_ids: HashMap<&'a str, FrameId>,
    /// Of the families on the path from the root, each with its part of `cursors`.
    nodes: Vec<(Child, Range<usize>)>,
    /// A source, and where it has a node's children.
    cursors: Vec<(u32, Link)>,
    found: Vec<(u32, Child)>,
    bytes: Vec<u8>,
}

impl Packer<'_> {
    /// Returns the root's link.
    fn pack(&mut self) -> Result<Link, TooManyPieces> {
        self.cursors =
            (0..).zip(self.sources.iter().map(|source| source.piece.root().link)).collect();
        let (mut family, mut elders) = (self.open(0..self.cursors.len()), Vec::new());
        loop {
            if let Some((_, cursors)) = self.nodes.get(family.next) {
                family.next += 1;
                if !cursors.is_empty() {
                    let children = self.open(cursors.clone());
                    elders.push(std::mem::replace(&mut family, children));
                }
                continue;
            }
            if self.bytes.len() > MAX_PIECES_BYTES {
                return Err(TooManyPieces);
            }
            let link = self.write(&family);
            let Some(elder) = elders.pop() else { return Ok(link) };
            family = elder;
            self.nodes[family.next - 1].0.link = link;
        }
    }

    #[inline(always)]
    fn open(&mut self, cursors: Range<usize>) -> Family {
        let family =
            Family { first: self.nodes.len(), next: self.nodes.len(), cursors: self.cursors.len() };
        for &(at, link) in &self.cursors[cursors.clone()] {
            let source = &mut self.sources[at as usize];
            for child in source.piece.children(link) {
                let frame = &mut source.frames[child.frame];
                if *frame == FrameId::NONE {
                    let theirs = &source.piece.frames()[child.frame];
                    *frame = *self.frame_ids.entry(theirs.name()).or_insert_with(|| {
                        self.frames.push(theirs.clone());
                        FrameId::at(self.frames.len() - 1)
                    });
                }
                self.found.push((
                    at,
                    Child { frame: *frame, count: source.scaled(child.count), ..child },
                ));
            }
        }
        if cursors.len() > 1 {
            self.found.sort_unstable_by_key(|(_, child)| child.frame);
        }
        for same in self.found.chunk_by(|a, b| a.1.frame == b.1.frame) {
            let (start, mut count) = (self.cursors.len(), 0i128);
            for (source, child) in same {
                count = count.saturating_add(child.count);
                if child.link != NO_CHILDREN {
                    self.cursors.push((*source, child.link));
                }
            }
            self.nodes.push((
                Child { frame: same[0].1.frame, count, link: NO_CHILDREN },
                start..self.cursors.len(),
            ));
        }
        self.found.clear();
        family
    }

    #[inline(always)]
    fn write(&mut self, family: &Family) -> Link {
        let (first, siblings) = (Link(self.bytes.len() as u32), &self.nodes[family.first..]);
        for (at, (Child { frame, count, link }, _)) in siblings.iter().enumerate() {
            put(&mut self.bytes, u128::from(frame.0) << 1 | u128::from(at + 1 == siblings.len()));
            put(&mut self.bytes, ((count << 1) ^ (count >> 127)) as u128);
            put(&mut self.bytes, if *link == NO_CHILDREN { 0 } else { (first.0 - link.0).into() });
        }
        let link = if siblings.is_empty() { NO_CHILDREN } else { first };
        self.nodes.truncate(family.first);
        self.cursors.truncate(family.cursors);
        link
    }
}
