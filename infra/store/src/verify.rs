//! Reads a block whole, and checks that its files agree with each other and with the catalog.

use crate::block::{Block, BlockMeta, Table};
use crate::{Blocks, StoreError};

impl Blocks {
    /// Every damaged file of the block. Only a store that cannot be read at all is an error.
    pub async fn verify(&self, meta: &BlockMeta) -> Result<Vec<StoreError>, StoreError> {
        let mut faults = Vec::new();
        for file in &meta.files {
            faults.extend(self.fetch(file).await.err());
        }
        if faults.is_empty() {
            faults.extend(self.load(meta).await.and_then(|block| adds_up(meta, &block)).err());
        }
        match faults.iter().position(|fault| !matches!(fault, StoreError::Damaged { .. })) {
            Some(at) => Err(faults.swap_remove(at)),
            None => Ok(faults),
        }
    }
}

/// Series are drawn from the profiles' totals, and flame graphs from the samples.
pub(crate) fn adds_up(meta: &BlockMeta, block: &Block) -> Result<(), StoreError> {
    let (mut sums, mut count) = (vec![0i128; block.profiles.len()], 0);
    for sample in block.samples.iter().flat_map(|samples| &samples.rows) {
        sums[sample.row] += i128::from(sample.value);
        count += 1;
    }
    let wrong = block.profiles.iter().zip(sums).find(|(row, sum)| i128::from(row.total) != *sum);
    let reason = match wrong {
        Some((row, sum)) => {
            format!("profile {} has the total {}, and samples of {sum}", row.header.id, row.total)
        }
        None if count != meta.samples => {
            format!("its block has {count} samples, not {}", meta.samples)
        }
        None => return Ok(()),
    };
    let path = meta.files_of(Table::Profiles).next().map(|file| file.path.as_str());
    Err(StoreError::damaged(path.unwrap_or_default(), reason))
}
