//! The memory that a query may take. It asks before it grows, so that the process never runs out.

use std::sync::Arc;

use flamelake_api::QueryError;

/// One query's part of the process's pool. All of it goes back when the query ends.
pub trait Memory: Send + Sync {
    fn grow(&self, bytes: usize) -> Result<(), QueryError>;

    fn shrink(&self, bytes: usize);

    /// How much it could grow now.
    fn room(&self) -> usize;
}

/// For something that grows, and may end before its query does.
pub struct Reservation {
    memory: Arc<dyn Memory>,
    bytes: usize,
}

impl Reservation {
    pub fn new(memory: &Arc<dyn Memory>, bytes: usize) -> Result<Self, QueryError> {
        memory.grow(bytes)?;
        Ok(Self { memory: memory.clone(), bytes })
    }

    /// In steps of a megabyte, so that it can be called often.
    #[inline]
    pub fn at_least(&mut self, bytes: usize) -> Result<(), QueryError> {
        if bytes > self.bytes {
            let more = (bytes - self.bytes).next_multiple_of(1 << 20);
            self.memory.grow(more)?;
            self.bytes += more;
        }
        Ok(())
    }

    /// Leaves it reserved until the query ends.
    pub fn keep(mut self) {
        self.bytes = 0;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.memory.shrink(self.bytes);
    }
}
