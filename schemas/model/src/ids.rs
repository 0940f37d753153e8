//! Positions in a table, each kind with a type of its own.

/// Defines an id that is a position in a list. It indexes slices and vectors, so that a node's id
/// needs no cast, and cannot be passed where a frame's is wanted.
#[macro_export]
macro_rules! position_id {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// Stands for no position. Limits keep every list far shorter.
            pub const NONE: Self = Self(u32::MAX);

            #[inline(always)]
            pub const fn at(index: usize) -> Self {
                Self(index as u32)
            }

            #[inline(always)]
            pub const fn index(self) -> usize {
                self.0 as usize
            }

            /// The ids of these positions, in order.
            #[inline]
            pub fn each(
                positions: std::ops::Range<usize>,
            ) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
                positions.map(Self::at)
            }

            /// Each item of a list, with its id.
            #[inline]
            pub fn enumerate<I: IntoIterator>(items: I) -> impl Iterator<Item = (Self, I::Item)> {
                items.into_iter().enumerate().map(|(index, item)| (Self::at(index), item))
            }
        }

        $crate::position_id!(@index $name, [T]);
        $crate::position_id!(@index $name, Vec<T>);
    };
    (@index $name:ident, $list:ty) => {
        impl<T> std::ops::Index<$name> for $list {
            type Output = T;

            #[inline(always)]
            fn index(&self, id: $name) -> &T {
                &self[id.index()]
            }
        }

        impl<T> std::ops::IndexMut<$name> for $list {
            #[inline(always)]
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.index()]
            }
        }
    };
}
