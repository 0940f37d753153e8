//! One piece as a walk reads it: downwards, or upwards from its stacks' ends. No IO.

use flamelake_api::query::Shape;
use flamelake_model::tree::ROOT;
use flamelake_model::{FrameId, NodeId, TreeBuilder};
use flamelake_store::rollup::Piece;

/// In [`WalkedPiece::frames`], beside [`FrameId::NONE`] for a function that is not met yet.
const HIDDEN: FrameId = FrameId(u32::MAX - 1);

pub(super) struct WalkedPiece {
    pub piece: Piece,
    pub side: usize,
    /// The walk's frame for each of its functions.
    frames: Vec<FrameId>,
    /// For each node, in an inverted walk.
    pub parents: Vec<NodeId>,
}

impl WalkedPiece {
    pub fn new(piece: Piece, side: usize) -> Self {
        Self {
            frames: vec![FrameId::NONE; piece.functions().len()],
            piece,
            side,
            parents: Vec::new(),
        }
    }

    /// Finds each node's parent, and gives where each inverted stack starts, with its value. With a
    /// `root`, that is at its innermost call.
    pub fn stacks_from(&mut self, root: Option<&str>) -> Vec<(NodeId, i128)> {
        let (piece, tree) = (&self.piece, self.piece.tree());
        let wanted =
            root.map(|name| tree.functions().iter().position(|function| function.name() == name));
        let own = |node| {
            Some(piece.own_count(node)).filter(|count| *count != 0).map(|count| piece.value(count))
        };
        let mut stacks =
            Vec::from_iter(own(ROOT).filter(|_| root.is_none()).map(|value| (ROOT, value)));
        // The open nodes, each with where a stack that ends there starts.
        let mut path: Vec<(NodeId, Option<NodeId>)> = Vec::new();
        self.parents = Vec::with_capacity(tree.node_count());
        self.parents.push(ROOT);
        for node in NodeId::each(1..tree.node_count()) {
            while path.pop_if(|(open, _)| tree.node(*open).end <= node).is_some() {}
            let (parent, above) = path.last().copied().unwrap_or((ROOT, None));
            let is_start =
                wanted.is_none_or(|wanted| wanted == Some(tree.node(node).function.index()));
            let start = if is_start { Some(node) } else { above };
            self.parents.push(parent);
            path.push((node, start));
            stacks.extend(start.and_then(|start| Some((start, own(node)?))));
        }
        stacks
    }

    /// The outermost calls of this function.
    pub fn calls_of(&self, name: &str) -> Vec<NodeId> {
        let (tree, mut calls, mut node) = (self.piece.tree(), Vec::new(), NodeId(1));
        let Some(wanted) = tree.functions().iter().position(|function| function.name() == name)
        else {
            return calls;
        };
        while node.index() < tree.node_count() {
            let is_call = tree.node(node).function.index() == wanted;
            calls.extend(is_call.then_some(node));
            node = if is_call { tree.node(node).end } else { NodeId(node.0 + 1) };
        }
        calls
    }

    /// `None` if it is hidden.
    #[inline(always)]
    pub fn frame(
        &mut self,
        function: FrameId,
        shape: &Shape,
        builder: &mut TreeBuilder,
    ) -> Option<FrameId> {
        let ours = &mut self.frames[function];
        if *ours == FrameId::NONE {
            let frame = &self.piece.functions()[function];
            *ours = if shape.hides(frame.name()) { HIDDEN } else { builder.frame(frame) };
        }
        Some(*ours).filter(|ours| *ours != HIDDEN)
    }
}
