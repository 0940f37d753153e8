//! `tree`: the nodes after the root, in pre-order. Parents follow from depths, and are not stored.

use arrow::array::UInt32Array;
use bytes::Bytes;
use flamelake_model::{Frame, FrameId, Tree};
use parquet::basic::Encoding;

use super::{TableError, Writer, batch_of, column, read_whole, required};

pub fn write(writer: Writer, tree: &Tree) -> Result<Bytes, TableError> {
    let batch = batch_of([
        required("node", UInt32Array::from_iter_values(tree.nodes().map(|node| node.0))),
        required("depth", UInt32Array::from_iter_values(tree.nodes().map(|node| tree.depth(node)))),
        required(
            "frame",
            UInt32Array::from_iter_values(tree.nodes().map(|node| tree.frame_id(node).0)),
        ),
    ]);
    let encodings = [
        ("node", Encoding::DELTA_BINARY_PACKED),
        ("depth", Encoding::BYTE_STREAM_SPLIT),
        ("frame", Encoding::PLAIN),
    ];
    writer.write([batch], &encodings, &[])
}

pub fn read(bytes: Bytes, frames: Vec<Frame>) -> Result<Tree, TableError> {
    let batch = read_whole(bytes, "node")?;
    let values =
        |name| column::<UInt32Array>(&batch, name).map(|array| array.values().iter().copied());
    Tree::from_preorder(frames, values("depth")?.zip(values("frame")?.map(FrameId)))
        .ok_or(TableError::Column("depth"))
}
