//! The limit on the size of a reply.

use flamelake_api::QueryError;
use flamelake_engine::sql::MAX_RESULT_BYTES;

/// Rows share their names in memory, so what is sent can be far larger than the result.
#[derive(Default)]
pub struct Sent(usize);

impl Sent {
    pub fn add(&mut self, bytes: usize) -> Result<(), QueryError> {
        self.0 += bytes;
        if self.0 <= MAX_RESULT_BYTES {
            return Ok(());
        }
        Err(QueryError::TooLarge(format!(
            "the reply is over {MAX_RESULT_BYTES} bytes; filter it or add a LIMIT"
        )))
    }
}
