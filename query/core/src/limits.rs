//! The largest answers.

use flamelake_api::QueryError;

/// What is reserved for a merged tree's node while it is built, and for a row of `profiles`.
pub const NODE_BYTES: usize = 128;
pub const ROW_BYTES: usize = 256;
/// The same for a profile that is weighed, and for a rollup's figure.
pub const TERM_BYTES: usize = 512;
pub const FIGURE_BYTES: usize = 384;

pub const MAX_TREE_NODES: usize = 20_000_000;

/// Of an export with sample labels: each stack counts once for each set of labels that it has.
pub const MAX_LABELLED_STACKS: usize = 1_000_000;

pub fn too_many_nodes() -> QueryError {
    QueryError::TooLarge(format!(
        "the call tree has over {MAX_TREE_NODES} nodes; narrow the window or focus it"
    ))
}

pub const MAX_POINTS: usize = 1_000_000;

pub fn too_many_points() -> QueryError {
    QueryError::TooLarge(format!(
        "the series have over {MAX_POINTS} points; take a longer step, or group by less"
    ))
}
