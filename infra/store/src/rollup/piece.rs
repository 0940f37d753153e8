//! A part of a selection's tree by function, in either form, with every node's total. No IO.

use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_model::tree::ROOT;
use flamelake_model::{Frame, FrameId, NodeId};

use super::{Digest, Rollup, Totals};
use crate::cache::Weighed;

/// Of all the pieces of one selection.
pub const MAX_PIECES_BYTES: usize = 1 << 30;

#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the selection's stacks take over 1 GiB; narrow the window or the selector")]
pub struct TooManyPieces;

/// Where a piece has a node's children.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Link(pub(super) u32);

pub const NO_CHILDREN: Link = Link(ROOT.0);

impl Link {
    /// In a rollup, a link is the id of the first of the children.
    #[inline(always)]
    fn node(self) -> NodeId {
        NodeId(self.0)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Child {
    pub frame: FrameId,
    /// Its own value and all below it, in the piece's unit.
    pub count: i128,
    pub link: Link,
}

impl From<TooManyPieces> for QueryError {
    fn from(error: TooManyPieces) -> Self {
        Self::TooLarge(error.to_string())
    }
}

pub enum Piece {
    Rollup { rollup: Arc<Rollup>, totals: Totals, is_signed: bool },
    Digest(Arc<Digest>),
}

impl Piece {
    /// With a weight for each row of the block, and only the samples at `kept` nodes.
    pub fn of_rollup(rollup: Arc<Rollup>, weights: &[i128], kept: Option<&[bool]>) -> Self {
        Self::Rollup {
            totals: rollup.totals(weights, kept),
            is_signed: rollup.has_negative_values() || weights.iter().any(|weight| *weight < 0),
            rollup,
        }
    }

    pub fn frames(&self) -> &[Frame] {
        match self {
            Self::Rollup { rollup, .. } => rollup.frames(),
            Self::Digest(digest) => &digest.frames,
        }
    }

    /// A node may then be narrower than its children.
    pub fn is_signed(&self) -> bool {
        match self {
            Self::Rollup { is_signed, .. } => *is_signed,
            Self::Digest(digest) => digest.is_signed,
        }
    }

    #[inline]
    pub fn unit(&self) -> i64 {
        match self {
            Self::Rollup { totals, .. } => totals.unit,
            Self::Digest(digest) => digest.unit,
        }
    }

    #[inline]
    pub fn value(&self, count: i128) -> i128 {
        let unit = i128::from(self.unit());
        i64::try_from(count)
            .map_or_else(|_| count.saturating_mul(unit), |count| i128::from(count) * unit)
    }

    /// Its frame means nothing.
    pub fn root(&self) -> Child {
        match self {
            Self::Rollup { rollup, totals, .. } => Child {
                frame: FrameId::NONE,
                count: totals.count(ROOT, rollup.node(ROOT)),
                link: Link(rollup.node(ROOT).first_child.0),
            },
            Self::Digest(digest) => digest.root,
        }
    }

    /// Without those that have no value in or below them, as far as their totals tell.
    #[inline]
    pub fn children(&self, link: Link) -> Children<'_> {
        Children { piece: self, first: link, next: link }
    }

    /// Reads from where these children are, to bring them into the processor's cache.
    #[inline]
    pub fn touch(&self, link: Link) -> u32 {
        match self {
            Self::Rollup { rollup, totals, .. } => {
                rollup.node(link.node()).first_child.0
                    ^ totals.with_later_siblings(link.node()) as u32
            }
            Self::Digest(digest) => digest.touch(link),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Rollup { rollup, .. } => rollup.memory_bytes() + 8 * rollup.node_count(),
            Self::Digest(digest) => digest.memory_bytes(),
        }
    }
}

pub struct Children<'a> {
    piece: &'a Piece,
    first: Link,
    next: Link,
}

impl Iterator for Children<'_> {
    type Item = Child;

    #[inline(always)]
    fn next(&mut self) -> Option<Child> {
        match self.piece {
            Piece::Digest(digest) => {
                (self.next != NO_CHILDREN).then(|| digest.next(self.first, &mut self.next))
            }
            Piece::Rollup { rollup, totals, is_signed } => {
                while self.next != NO_CHILDREN {
                    let node = rollup.node(self.next.node());
                    let count = totals.count(self.next.node(), node);
                    self.next = if node.is_last() { NO_CHILDREN } else { Link(self.next.0 + 1) };
                    if count != 0 || *is_signed {
                        return Some(Child {
                            frame: node.frame(),
                            count,
                            link: Link(node.first_child.0),
                        });
                    }
                }
                None
            }
        }
    }
}
