//! Changes to a program's code that cost nothing.

use flamelake_model::tree::ROOT;
use flamelake_model::{Frame, NodeId, Tree, TreeBuilder};

#[derive(Debug, Clone, Copy)]
pub enum Refactoring {
    Rename,
    /// A new function stands between it and its callers.
    Wrap,
    /// Its own work moves into a new callee.
    Extract,
    /// Its callers do its own work, and call what it called.
    Inline,
}

pub const REFACTORINGS: [Refactoring; 4] =
    [Refactoring::Rename, Refactoring::Wrap, Refactoring::Extract, Refactoring::Inline];

/// One version's stacks.
pub struct Build {
    pub tree: Tree,
    /// Where each stack of the real program is in `tree`.
    pub places: Vec<NodeId>,
}

impl Build {
    pub fn new(tree: &Tree) -> Self {
        Self { tree: tree.clone(), places: (0..tree.node_count()).map(NodeId::at).collect() }
    }

    pub fn refactored(&self, how: Refactoring, function: &str) -> Self {
        let (tree, mut builder) = (&self.tree, TreeBuilder::default());
        let new = builder.frame(&Frame::named(format!("{function}{how:?}")));
        // Per node: what its callees hang from, and what has its own value.
        let (mut callers, mut leaves) =
            (vec![ROOT; tree.node_count()], vec![ROOT; tree.node_count()]);
        for node in tree.nodes() {
            let (frame, caller) = (builder.frame(tree.frame(node)), callers[tree.parent(node)]);
            let how = Some(how).filter(|_| tree.frame(node).name() == function);
            callers[node] = match how {
                Some(Refactoring::Rename) => builder.child(caller, new),
                Some(Refactoring::Wrap) => {
                    let wrapper = builder.child(caller, new);
                    builder.child(wrapper, frame)
                }
                Some(Refactoring::Inline) if caller != ROOT => caller,
                _ => builder.child(caller, frame),
            };
            leaves[node] = match how {
                Some(Refactoring::Extract) => builder.child(callers[node], new),
                _ => callers[node],
            };
        }
        let (tree, places) = builder.finish();
        Self { tree, places: self.places.iter().map(|node| places[leaves[*node]]).collect() }
    }
}
