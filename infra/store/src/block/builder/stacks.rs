//! Finds the node of a stack by a hash, in place of a walk from the root.
//!
//! Most stacks have come before, and a new one mostly differs from an old one in its last frames. So
//! every node is indexed, and a stack is shortened from its leaf until it is found.
//!
//! The index is too large for a processor's cache. It has a table of its own, so that the slots for a
//! whole profile can be fetched together. It has under four slots a node, and ends with its block.

use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::sync::LazyLock;

use flamelake_model::limits::MAX_DEPTH;
use flamelake_model::tree::ROOT;
use flamelake_model::{FrameId, NodeId, Profile, TreeBuilder};

const FIRST_SLOTS: usize = 64;
/// How many of a new stack's callers are fetched ahead.
const CALLERS_AHEAD: usize = 4;

/// For each depth. They are random, so that no input can be made to collide.
static WEIGHTS: LazyLock<Vec<[u64; 2]>> = LazyLock::new(|| {
    let random = RandomState::new();
    (0..MAX_DEPTH).map(|depth| [0, 1].map(|half| random.hash_one((depth, half)))).collect()
});

/// Two weighted sums of a stack's frames. A caller's follows from its callee's by one subtraction.
#[derive(Clone, Copy, Default)]
struct StackHash([u64; 2]);

impl StackHash {
    fn with(self, frame: FrameId, weights: [u64; 2]) -> Self {
        Self([0, 1].map(|half| self.0[half].wrapping_add(Self::term(frame, weights[half]))))
    }

    fn without(self, frame: FrameId, weights: [u64; 2]) -> Self {
        Self([0, 1].map(|half| self.0[half].wrapping_sub(Self::term(frame, weights[half]))))
    }

    fn term(frame: FrameId, weight: u64) -> u64 {
        (u64::from(frame.0) + 1).wrapping_mul(weight)
    }

    /// The first sum is stirred, since siblings' sums are evenly spaced and could crowd the table.
    fn key(self) -> Key {
        let stirred = (self.0[0] ^ self.0[0] >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Key { place: (stirred >> 32) as u32, rest: [self.0[1] as u32, (self.0[1] >> 32) as u32] }
    }
}

/// 96 bits, so that a slot takes 16 bytes.
#[derive(Clone, Copy, Default, PartialEq)]
struct Key {
    place: u32,
    rest: [u32; 2],
}

/// The root is not indexed, and marks a free slot.
#[derive(Clone, Copy, Default)]
struct Slot {
    key: Key,
    node: NodeId,
}

pub struct StackIndex {
    /// A key is in the first free slot from its home on.
    slots: Vec<Slot>,
    used: usize,
}

impl Default for StackIndex {
    fn default() -> Self {
        Self { slots: vec![Slot::default(); FIRST_SLOTS], used: 0 }
    }
}

impl StackIndex {
    /// Adds the profile's stacks to `tree`, which is always the same, and returns each sample's node.
    pub fn add(&mut self, profile: &Profile, tree: &mut TreeBuilder) -> Vec<NodeId> {
        let weights = WEIGHTS.as_slice();
        let frames: Vec<FrameId> = profile.frames().iter().map(|frame| tree.frame(frame)).collect();
        let mut hashes = Vec::with_capacity(profile.samples().len());
        for sample in profile.samples() {
            let mut hash = StackHash::default();
            for (frame, weights) in sample.stack.iter().zip(weights) {
                hash = hash.with(frames[*frame], *weights);
            }
            hashes.push(hash);
        }
        self.fetch(&hashes);

        let mut nodes = Vec::with_capacity(hashes.len());
        let (mut unknown, mut callers) = (Vec::new(), Vec::new());
        for (at, (sample, mut hash)) in profile.samples().zip(hashes).enumerate() {
            nodes.push(self.get(hash));
            if nodes[at] == ROOT {
                unknown.push((at, sample.stack, hash));
                for (frame, weights) in sample.stack.iter().zip(weights).rev().take(CALLERS_AHEAD) {
                    hash = hash.without(frames[*frame], *weights);
                    callers.push(hash);
                }
            }
        }
        self.fetch(&callers);

        // Unless other blocks were grafted on, what the index lacks is new to the tree.
        let knows_every_node = self.used + 1 == tree.node_count();
        for (at, stack, mut hash) in unknown {
            let (mut depth, mut node) = (stack.len(), self.get(hash));
            while node == ROOT && depth > 0 {
                depth -= 1;
                hash = hash.without(frames[stack[depth]], weights[depth]);
                node = self.get(hash);
            }
            for (frame, weights) in stack.iter().zip(weights).skip(depth) {
                let frame = frames[*frame];
                node = match knows_every_node {
                    true => tree.new_child(node, frame),
                    false => tree.child(node, frame),
                };
                hash = hash.with(frame, *weights);
                self.insert(hash, node);
            }
            nodes[at] = node;
        }
        nodes
    }

    /// Brings slots into the cache. No read here waits for another, as those of lookups would.
    fn fetch(&self, hashes: &[StackHash]) {
        let nodes = hashes.iter().map(|hash| self.slots[self.home(hash.key())].node.0);
        black_box(nodes.fold(0, |all, node| all | node));
    }

    /// Homes are in the order of places, so that growing writes the new table from start to end.
    fn home(&self, key: Key) -> usize {
        ((u64::from(key.place) * self.slots.len() as u64) >> 32) as usize
    }

    /// The slot that holds the key, or else the one that would.
    fn position(&self, key: Key) -> usize {
        let mut at = self.home(key);
        while self.slots[at].node != ROOT && self.slots[at].key != key {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    /// The root for a stack that is unknown.
    fn get(&self, hash: StackHash) -> NodeId {
        self.slots[self.position(hash.key())].node
    }

    fn insert(&mut self, hash: StackHash, node: NodeId) {
        self.used += 1;
        if self.used * 8 > self.slots.len() * 5 {
            let larger = vec![Slot::default(); self.slots.len() * 2];
            for slot in std::mem::replace(&mut self.slots, larger) {
                if slot.node != ROOT {
                    self.put(slot);
                }
            }
        }
        self.put(Slot { key: hash.key(), node });
    }

    fn put(&mut self, slot: Slot) {
        let at = self.position(slot.key);
        self.slots[at] = slot;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use flamelake_model::{Frame, Kind, Measure};

    use super::*;

    /// Each number's digits are a stack, so that many stacks are the callers of others.
    fn profile(numbers: impl Iterator<Item = u32>) -> Profile {
        let texts: Vec<String> = numbers.map(|number| number.to_string()).collect();
        let stacks = texts.iter().map(|text| (text.matches(|digit| digit != '0'), 1));
        Profile::from_stacks(Measure::standard("cpu", Kind::Delta), Duration::ZERO, stacks).unwrap()
    }

    fn walk(profile: &Profile, tree: &mut TreeBuilder) -> Vec<NodeId> {
        let frames: Vec<&Frame> = profile.frames().iter().collect();
        let mut step = |parent, frame: &FrameId| {
            let frame = tree.frame(frames[*frame]);
            tree.child(parent, frame)
        };
        profile.samples().map(|sample| sample.stack.iter().fold(ROOT, &mut step)).collect()
    }

    #[test]
    fn a_stack_gets_the_node_that_a_walk_finds() {
        let (mut index, mut tree) = (StackIndex::default(), TreeBuilder::default());
        for step in [7, 3, 11] {
            let indexed = profile((0..3000).rev().map(|number| number * step));
            let (nodes, node_count) = (index.add(&indexed, &mut tree), tree.node_count());
            assert_eq!(walk(&indexed, &mut tree), nodes);
            assert_eq!(tree.node_count(), node_count);
            if step == 3 {
                // These nodes are in the tree but not in the index, as those of a graft are.
                walk(&profile(20_000..22_000), &mut tree);
            }
        }
    }
}
