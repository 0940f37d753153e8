//! Where each file lives. Paths only help pruning: the truth is in the columns and the catalog.

use chrono::Timelike;
use flamelake_model::{Hour, UnixNanos};

use crate::block::{BlockId, Table};
use crate::rollup::{Detail, RollupMeta};

pub const CATALOG: &str = "catalog";
pub const MANIFESTS: &str = "manifests";
pub const FRESH: &str = "fresh";
pub const SET_ASIDE: &str = "set-aside";
/// Notices of blocks that are not committed yet.
pub const UPLOADS: &str = "uploads";
pub const PROBE: &str = "probe";
/// In a folder: room that is given up for a commit when the disk is full.
pub const RESERVE: &str = "reserve";
/// The local log's folder, inside a store that is a folder.
pub const LOG: &str = "log";
/// The instance key of the file that small instances share.
pub const SHARED_INSTANCES: &str = "_shared";

const MAX_KEY_BYTES: usize = 80;

/// A name made safe for any file system and URL. Two names may share a key.
pub fn key(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
    let key: String = name.chars().take(MAX_KEY_BYTES).map(safe).collect();
    // Lower case, since some file systems would put `A` and `a` in one folder.
    if key.is_empty() { "_".to_owned() } else { key.to_ascii_lowercase() }
}

pub fn fresh(table: Table, block: BlockId) -> String {
    format!("{FRESH}/{}/{block}.parquet", table.as_str())
}

/// Only `samples` has an instance key.
pub fn sealed(
    table: Table,
    hour: Hour,
    service: &str,
    instance_key: Option<&str>,
    block: BlockId,
) -> String {
    let start = hour.start().utc();
    let (table, day, hour, service) =
        (table.as_str(), start.date_naive(), start.hour(), key(service));
    let instance = instance_key.map(|key| format!("instance_key={key}/")).unwrap_or_default();
    format!("{table}/day={day}/hour={hour}/service_key={service}/{instance}{block}.parquet")
}

/// `number` tells the rollup's types apart.
pub fn rollup(table: Table, meta: &RollupMeta, number: usize) -> String {
    let (day, service) = (meta.first().utc().date_naive(), key(&meta.service));
    let (table, detail, id) = (table.as_str(), meta.detail.as_str(), meta.id);
    format!("{table}/detail={detail}/day={day}/service_key={service}/{id}.{number}.parquet")
}

pub fn symbols(id: BlockId) -> String {
    format!("{}/{id}.table", Table::Symbols.as_str())
}

pub fn manifest(day: UnixNanos, id: BlockId) -> String {
    format!("{MANIFESTS}/{}/{id}.json", day.utc().date_naive())
}

/// The block, rollup, manifest or symbols that a path belongs to. `None` for any file that we did not write.
pub fn owner_of(path: &str) -> Option<BlockId> {
    let (id, ending) = path.rsplit('/').next()?.split_once('.')?;
    let is_ours = match ending.split_once('.') {
        Some((number, kind)) => {
            number.parse::<usize>().is_ok() && ["parquet", "digest"].contains(&kind)
        }
        None if path.starts_with(MANIFESTS) => ending == "json",
        None if table_of(path) == Some(Table::Symbols) => ending == "table",
        None => ending == "parquet",
    };
    id.parse().ok().filter(|_| is_ours)
}

/// The table that a block's file belongs to.
pub fn table_of(path: &str) -> Option<Table> {
    let folder = path.split('/').find(|folder| *folder != FRESH)?;
    Table::ALL.into_iter().find(|table| table.as_str() == folder)
}

/// The detail and the number that [`rollup`] was given.
pub fn rollup_parts(path: &str) -> Option<(Detail, usize)> {
    let detail = path.split('/').find_map(|folder| folder.strip_prefix("detail="))?;
    let number = path.strip_suffix(".parquet")?.rsplit('.').next()?.parse().ok()?;
    Some((Detail::ALL.into_iter().find(|known| known.as_str() == detail)?, number))
}

pub fn upload_notice(name: uuid::Uuid) -> String {
    format!("{UPLOADS}/{name}.json")
}

/// Named by content, so that a replay writes the same file.
pub fn set_aside(payload: &[u8]) -> String {
    format!("{SET_ASIDE}/{:032x}.bin", xxhash_rust::xxh3::xxh3_128(payload))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CatalogFile {
    Commit(u64),
    Snapshot(u64),
}

impl CatalogFile {
    pub fn path(self) -> String {
        match self {
            Self::Commit(version) => format!("{CATALOG}/{version:020}.commit.json"),
            Self::Snapshot(version) => format!("{CATALOG}/{version:020}.snapshot.json"),
        }
    }

    pub fn from_path(path: &str) -> Option<Self> {
        let (version, ending) = path.strip_prefix(CATALOG)?.strip_prefix('/')?.split_once('.')?;
        match ending {
            "commit.json" => version.parse().ok().map(Self::Commit),
            "snapshot.json" => version.parse().ok().map(Self::Snapshot),
            _ => None,
        }
    }

    pub fn version(self) -> u64 {
        let (Self::Commit(version) | Self::Snapshot(version)) = self;
        version
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_path_names_its_partition_and_block() {
        let time = UnixNanos::from_seconds(1_798_191_000);
        let block = BlockId::new(time);
        let path = sealed(Table::Samples, time.hour(), "TiKV", Some(&key("10.0.0.2:20160")), block);
        let folder = "samples/day=2026-12-25/hour=9/service_key=tikv/instance_key=10.0.0.2_20160";
        assert_eq!(path, format!("{folder}/{block}.parquet"));
        assert_eq!(owner_of(&path), Some(block));
        assert_eq!(owner_of(&manifest(time, block)), Some(block));
        assert_eq!(owner_of(&format!("digests/{block}.2.digest")), Some(block));
        assert_eq!(table_of(&path), Some(Table::Samples));
        assert_eq!(table_of(&fresh(Table::Tree, block)), Some(Table::Tree));
        assert_eq!(owner_of("samples/mine.parquet"), None);
    }

    #[test]
    fn no_name_escapes_its_folder() {
        assert_eq!(key("../../etc/p%2F\\ß*"), ".._.._etc_p_2f___");
        assert_eq!(key(&"x".repeat(999)).len(), MAX_KEY_BYTES);
    }
}
