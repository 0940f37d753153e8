//! A rollup's `stacks`, `functions` or `lines`: a [`FunctionTree`] in four sections.
//!
//! The names and the units start with a row that means nothing, since no section can be empty. Only
//! the last section, the values, may be missing.

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Int64Array, RecordBatch, StringArray, UInt32Array,
};
use arrow::datatypes::{ArrowPrimitiveType, Decimal128Type, Int64Type, UInt32Type};
use bytes::Bytes;
use flamelake_model::{FrameId, NodeId};

use super::sections::{self, Sections};
use super::{TableError, WIDE_INTEGER, batch_of, column, required};
use crate::rollup::{FunctionTree, Node, Values, frames_named};

pub fn write(tree: &FunctionTree, zstd_level: i32) -> Result<Bytes, TableError> {
    let names = [""].into_iter().chain(tree.functions.iter().map(|function| function.name()));
    let units = [1].into_iter().chain(tree.columns.iter().map(|column| column.unit));
    let nodes = &tree.nodes[..tree.node_count()];
    // How many nodes end before each: mostly none, so that a chain of calls looks alike at any depth.
    let mut climbs = vec![0u32; tree.nodes.len()];
    nodes.iter().for_each(|node| climbs[node.end] += 1);
    climbs.pop();
    let counts = tree.nodes.windows(2).map(|pair| pair[1].first_value - pair[0].first_value);
    // Each value's column, less that of the node's value before it.
    let mut steps = tree.column_ids.clone();
    for node in NodeId::each(0..nodes.len()) {
        for position in tree.own_positions(node).skip(1) {
            steps[position] -= tree.column_ids[position - 1];
        }
    }
    let functions = nodes.iter().map(|node| node.function.0.wrapping_add(1));
    let values = match &tree.values {
        Values::Narrow(values) => required("value", Int64Array::from(values.clone())),
        Values::Wide(values) => {
            required("value", Decimal128Array::from(values.clone()).with_data_type(WIDE_INTEGER))
        }
    };
    let all = [
        batch_of([required("name", StringArray::from_iter_values(names))])?,
        batch_of([required(
            "unit",
            Decimal128Array::from_iter_values(units).with_data_type(WIDE_INTEGER),
        )])?,
        batch_of([
            required("climb", UInt32Array::from(climbs)),
            required("function", UInt32Array::from_iter_values(functions)),
            required("values", UInt32Array::from_iter_values(counts)),
        ])?,
        batch_of([required("column_step", UInt32Array::from(steps)), values])?,
    ];
    sections::write(&all, &["function"], zstd_level)
}

/// With no copy, as a rule.
fn into_vec<T: ArrowPrimitiveType>(array: ArrayRef) -> Option<Vec<T::Native>> {
    let values =
        array.as_primitive_opt::<T>().filter(|all| all.null_count() == 0)?.values().clone();
    drop(array);
    Some(values.into())
}

pub fn read(bytes: Bytes) -> Result<FunctionTree, TableError> {
    let sections = Sections::open(bytes)?;
    let (names, units) = (sections.read(0, "name", "name")?, sections.read(1, "unit", "unit")?);
    let names = Vec::from_iter(column::<StringArray>(&names, "name")?.iter().skip(1).flatten());
    let units = &column::<Decimal128Array>(&units, "unit")?.values()[1..];
    let (mut column_ids, mut values) = (Vec::new(), Values::Narrow(Vec::new()));
    if sections.count() > 3 {
        let (_, arrays, _) = sections.read(3, "column_step", "value")?.into_parts();
        let [steps, stored]: [ArrayRef; 2] =
            arrays.try_into().map_err(|_| TableError::Column("value"))?;
        column_ids = into_vec::<UInt32Type>(steps).ok_or(TableError::Column("column_step"))?;
        let stored = match *stored.data_type() == WIDE_INTEGER {
            true => into_vec::<Decimal128Type>(stored).map(Values::Wide),
            false => into_vec::<Int64Type>(stored).map(Values::Narrow),
        };
        values = stored.ok_or(TableError::Column("value"))?;
    }
    let nodes = read_nodes(&sections.read(2, "climb", "values")?, names.len(), &mut column_ids)?;
    if column_ids.iter().max().is_some_and(|last| *last as usize >= units.len()) {
        return Err(TableError::Column("column_step"));
    }
    Ok(FunctionTree::new(frames_named(&names), nodes, column_ids, values, units))
}

/// Also turns the steps in `column_ids` into ids.
fn read_nodes(
    batch: &RecordBatch,
    functions: usize,
    column_ids: &mut [u32],
) -> Result<Vec<Node>, TableError> {
    let numbers = |name| column::<UInt32Array>(batch, name).map(|array| &array.values()[..]);
    let (climbs, ids, counts) = (numbers("climb")?, numbers("function")?, numbers("values")?);
    let mut nodes: Vec<Node> = Vec::with_capacity(climbs.len() + 1);
    let (mut path, mut position): (Vec<NodeId>, usize) = (Vec::new(), 0);
    for (node, ((climb, id), count)) in NodeId::enumerate(climbs.iter().zip(ids).zip(counts)) {
        let is_sound = (*climb as usize) < path.len() && (1..=functions).contains(&(*id as usize));
        if node.0 > 0 && !is_sound {
            return Err(TableError::Column("climb"));
        }
        for ended in path.drain(path.len().saturating_sub(*climb as usize)..) {
            nodes[ended].end = node;
        }
        path.push(node);
        let (function, end) = (FrameId(id.wrapping_sub(1)), NodeId::at(climbs.len()));
        nodes.push(Node { function, end, first_value: position as u32 });
        let own = column_ids
            .get_mut(position..position + *count as usize)
            .ok_or(TableError::Column("values"))?;
        (1..own.len()).for_each(|at| own[at] = own[at].saturating_add(own[at - 1]));
        position += own.len();
    }
    if position == column_ids.len() { Ok(nodes) } else { Err(TableError::Column("values")) }
}
