//! A block's tree with names in place of addresses. No IO.

use std::sync::Arc;

use flamelake_model::tree::ROOT;
use flamelake_model::{Frame, FrameId, NodeId, Tree, TreeBuilder};
use foldhash::HashMap;

use crate::block::Samples;
use crate::cache::Weighed;

pub struct NamedTree {
    pub tree: Arc<Tree>,
    /// What each node of the stored tree has become. `None` if nothing was named.
    places: Option<Vec<NodeId>>,
}

impl NamedTree {
    /// `names` has the frames, outermost first, that take the place of some of the tree's.
    pub(crate) fn new(stored: Arc<Tree>, names: &HashMap<FrameId, Vec<Frame>>) -> Self {
        if names.is_empty() {
            return Self { tree: stored, places: None };
        }
        let (mut builder, mut runs) = (TreeBuilder::default(), Vec::new());
        for (id, frame) in FrameId::enumerate(stored.frames()) {
            let frames = names.get(&id).map_or(std::slice::from_ref(frame), Vec::as_slice);
            runs.push(Vec::from_iter(frames.iter().map(|frame| builder.frame(frame))));
        }
        let mut places = vec![ROOT; stored.node_count()];
        for edge in stored.edges() {
            let run = runs[edge.frame].iter();
            places[edge.node] =
                run.fold(places[edge.parent], |at, frame| builder.child(at, *frame));
        }
        let (tree, numbers) = builder.finish();
        places.iter_mut().for_each(|place| *place = numbers[*place]);
        Self { tree: Arc::new(tree), places: Some(places) }
    }

    /// Makes the block's samples refer to this tree. Several may then have one node.
    pub fn renumber(&self, samples: &mut Samples) {
        if let Some(places) = &self.places {
            samples.rows.iter_mut().for_each(|sample| sample.node = places[sample.node]);
        }
    }
}

impl Weighed for NamedTree {
    fn memory_bytes(&self) -> usize {
        self.tree.memory_bytes() + self.places.as_deref().map_or(0, size_of_val)
    }
}
