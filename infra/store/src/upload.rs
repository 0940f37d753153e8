//! Writes the files of new blocks, under a notice that they are not committed yet.
//!
//! After a crash, the notice is what tells these files from those of a commit that the catalog has lost.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::block::{BlockId, BlockMeta};
use crate::encode::Encoded;
use crate::{Store, StoreError, layout};

/// Blocks that count only once they are committed. If they never are, a sweep deletes their files.
#[derive(Default)]
pub struct Upload {
    pub blocks: Vec<Arc<BlockMeta>>,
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
        let notice = self.give_notice(blocks.iter().map(|block| block.meta.id).collect()).await?;
        let mut puts = Vec::new();
        for Encoded { meta, contents } in &blocks {
            for (file, content) in meta.files.iter().zip(contents) {
                // No other writer has this path, so if it is taken, a retry of this put took it.
                puts.push(self.objects.create(&file.path, content.clone()));
            }
        }
        let puts = stream::iter(puts).buffer_unordered(self.objects.parallel_requests());
        puts.try_collect::<Vec<bool>>().await?;
        let blocks = blocks.into_iter().map(|block| Arc::new(block.meta)).collect();
        Ok(Upload { blocks, notice: Some(notice) })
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
