//! Writes the files of new blocks and rollups, under a notice that they are not committed yet.
//!
//! After a crash, the notice is what tells these files from those of a commit that the catalog has lost.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::block::{BlockId, BlockMeta, FileMeta};
use crate::encode::Encoded;
use crate::rollup::{EncodedRollup, RollupMeta};
use crate::symbols::SymbolsMeta;
use crate::{Store, StoreError, layout};

/// Blocks that count only once they are committed. If they never are, a sweep deletes their files.
#[derive(Default)]
pub struct Upload {
    pub blocks: Vec<Arc<BlockMeta>>,
    pub rollups: Vec<Arc<RollupMeta>>,
    notice: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct NoticeContent {
    blocks: Vec<BlockId>,
}

pub(crate) struct Notice {
    pub path: String,
    pub blocks: Vec<BlockId>,
}

impl Store {
    pub async fn upload(&self, blocks: Vec<Encoded>) -> Result<Upload, StoreError> {
        if blocks.is_empty() {
            return Ok(Upload::default());
        }
        let files = blocks.iter().flat_map(|block| block.meta.files.iter().zip(&block.contents));
        let ids = blocks.iter().map(|block| block.meta.id).collect();
        let notice = Some(self.put_under_notice(ids, files.collect()).await?);
        let blocks = blocks.into_iter().map(|block| Arc::new(block.meta)).collect();
        Ok(Upload { blocks, rollups: Vec::new(), notice })
    }

    pub async fn upload_rollup(&self, rollup: EncodedRollup) -> Result<Upload, StoreError> {
        let files = rollup.meta.files.iter().zip(&rollup.contents).collect();
        let notice = Some(self.put_under_notice(vec![rollup.meta.id], files).await?);
        Ok(Upload { blocks: Vec::new(), rollups: vec![Arc::new(rollup.meta)], notice })
    }

    pub(crate) async fn upload_symbols(
        &self,
        meta: &SymbolsMeta,
        content: &Bytes,
    ) -> Result<Upload, StoreError> {
        let notice = Some(self.put_under_notice(vec![meta.id], vec![(&meta.file, content)]).await?);
        Ok(Upload { notice, ..Upload::default() })
    }

    /// Returns the notice's path.
    async fn put_under_notice(
        &self,
        ids: Vec<BlockId>,
        files: Vec<(&FileMeta, &Bytes)>,
    ) -> Result<String, StoreError> {
        let (notice, mut puts) = (self.give_notice(ids).await?, Vec::new());
        for (file, content) in files {
            // No other writer has this path, so if it is taken, a retry of this put took it.
            puts.push(self.objects.create(&file.path, content.clone()));
        }
        let puts = stream::iter(puts).buffer_unordered(self.objects.parallel_requests());
        puts.try_collect::<Vec<bool>>().await?;
        Ok(notice)
    }

    /// Once its commit has landed. A notice that stays behind is deleted by a sweep.
    pub async fn withdraw_notice(&self, upload: Upload) {
        if let Some(notice) = upload.notice
            && let Err(error) = self.objects.delete_all(vec![notice]).await
        {
            tracing::debug!("an upload's notice stays behind: {error}");
        }
    }

    pub(crate) async fn give_notice(&self, blocks: Vec<BlockId>) -> Result<String, StoreError> {
        let path = layout::upload_notice(Uuid::new_v4());
        let content = serde_json::to_vec(&NoticeContent { blocks })
            .map_err(|error| StoreError::damaged(&path, error))?;
        self.objects.create(&path, content.into()).await?;
        Ok(path)
    }

    pub(crate) async fn notices(&self) -> Result<Vec<Notice>, StoreError> {
        let mut notices = Vec::new();
        for path in self.objects.list(layout::UPLOADS, "").await? {
            let content = self.objects.get(&path).await?.unwrap_or_default();
            // One that is gone or unreadable proves nothing, so it lets nothing be deleted.
            if let Ok(NoticeContent { blocks }) = serde_json::from_slice(&content) {
                notices.push(Notice { path, blocks });
            }
        }
        Ok(notices)
    }
}
