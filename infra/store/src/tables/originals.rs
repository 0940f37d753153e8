//! `originals`: imported files and targets' replies, byte for byte.

use arrow::array::{BinaryArray, StringArray};
use bytes::Bytes;
use flamelake_model::ProfileId;
use flamelake_model::record::Original;
use parquet::basic::Encoding;

use super::{TableError, Writer, batch_of, column, read_whole, required};

pub fn write(writer: Writer, originals: &[(ProfileId, Original)]) -> Result<Bytes, TableError> {
    let files = || originals.iter().map(|(_, file)| file);
    let batch = batch_of([
        required(
            "profile_id",
            StringArray::from_iter_values(originals.iter().map(|(id, _)| id.to_string())),
        ),
        required("name", StringArray::from_iter_values(files().map(|file| &file.name))),
        required("content", BinaryArray::from_iter_values(files().map(|file| &file.bytes))),
    ]);
    writer.write([batch], &[("content", Encoding::PLAIN)], &[])
}

pub fn read(bytes: Bytes) -> Result<Vec<(ProfileId, Original)>, TableError> {
    let batch = read_whole(bytes, "")?;
    let ids = column::<StringArray>(&batch, "profile_id")?;
    let names = column::<StringArray>(&batch, "name")?;
    let contents = column::<BinaryArray>(&batch, "content")?;
    let original = |at| {
        let id = ids.value(at).parse().map_err(|_| TableError::Column("profile_id"))?;
        Ok((id, Original { name: names.value(at).to_owned(), bytes: contents.value(at).to_vec() }))
    };
    (0..batch.num_rows()).map(original).collect()
}
