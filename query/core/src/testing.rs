//! Small pieces for this crate's tests.

use std::collections::BTreeMap;
use std::sync::Arc;

use flamelake_api::QueryError;
use flamelake_store::rollup::Piece;
pub use flamelake_store::testing::*;
use proptest::prelude::*;

use crate::memory::Memory;

pub fn any_stacks() -> impl Strategy<Value = Stacks> {
    prop::collection::vec(("[a-d]{0,5}", 1..100i64), 1..25)
}

pub fn piece(stacks: &Stacks) -> Piece {
    Piece::new(Arc::new(function_tree(stacks)), &[1], None)
}

/// The total under every start of a stack, added up in the plainest way.
pub fn totals_by_prefix(pieces: &[Stacks]) -> BTreeMap<String, i128> {
    let mut totals = BTreeMap::new();
    for (stack, value) in pieces.iter().flatten() {
        for length in 0..=stack.len() {
            *totals.entry(stack[..length].to_owned()).or_default() += i128::from(*value);
        }
    }
    totals
}

pub fn unlimited() -> Arc<dyn Memory> {
    struct Unlimited;

    impl Memory for Unlimited {
        fn grow(&self, _: usize) -> Result<(), QueryError> {
            Ok(())
        }

        fn shrink(&self, _: usize) {}

        fn room(&self) -> usize {
            usize::MAX
        }
    }
    Arc::new(Unlimited)
}
