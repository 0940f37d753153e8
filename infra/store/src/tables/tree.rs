//! `tree`: the nodes after the root, in pre-order. Parents follow from depths, and are not stored.

use arrow::array::UInt32Array;
use arrow::datatypes::{DataType, Field};
use bytes::Bytes;
use flamelake_model::{Frame, FrameId, NodeId, Tree};

use super::samples::pages::{Chunk, File};
use super::{ROW_GROUP_ROWS, TableError, Writer, column, read_whole};

/// A step up by this many callers still fits a byte, as does the only step down, by one.
const LEAST_DEPTH_STEP: i32 = -254;

pub fn write(writer: Writer, tree: &Tree) -> Result<Bytes, TableError> {
    let fields = ["node", "depth", "frame"].map(|name| Field::new(name, DataType::UInt32, false));
    let mut file = File::new(writer, fields)?;
    let all: Vec<u32> = tree.nodes().map(|node| node.0).collect();
    for nodes in all.chunks(ROW_GROUP_ROWS) {
        let depths: Vec<u32> = nodes.iter().map(|node| tree.depth(NodeId(*node))).collect();
        let frames: Vec<u32> = nodes.iter().map(|node| tree.frame_id(NodeId(*node)).0).collect();
        let chunks = [
            Chunk::steps(nodes, 1),
            Chunk::steps(&depths, LEAST_DEPTH_STEP),
            Chunk::numbers(&frames),
        ];
        file.add_row_group(nodes.len(), chunks)?;
    }
    Ok(file.finish()?)
}

pub fn read(bytes: Bytes, frames: Vec<Frame>) -> Result<Tree, TableError> {
    let batch = read_whole(bytes, "node")?;
    let values =
        |name| column::<UInt32Array>(&batch, name).map(|array| array.values().iter().copied());
    Tree::from_preorder(frames, values("depth")?.zip(values("frame")?.map(FrameId)))
        .ok_or(TableError::Column("depth"))
}
