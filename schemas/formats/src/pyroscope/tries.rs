//! The formats `trie` and `tree`, in which Pyroscope's older SDKs upload.
//!
//! Both list nodes depth first: a name, a value and the number of children. A tree's name is a frame.
//! A trie's is a piece of a folded stack, cut at any byte.

use std::io::Write;

use flamelake_model::limits::{MAX_ENTRIES, MAX_INFLATED_BYTES, within};
use prost::encoding::decode_varint;

use crate::common::text::NO_STACK;
use crate::{Decoded, FileError, Hints, folded};

pub fn decode_trie(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    folded::decode(&folded_text(bytes, b"")?, hints)
}

pub fn decode_tree(bytes: &[u8], hints: &Hints) -> Result<Decoded, FileError> {
    folded::decode(&folded_text(bytes, b";")?, hints)
}

fn folded_text(mut rest: &[u8], separator: &[u8]) -> Result<Vec<u8>, FileError> {
    let cut = || FileError::Incomplete("it ends in the middle of a node".to_owned());
    let (mut text, mut path) = (Vec::new(), Vec::new());
    // For each open node, the length of its path and how many of its children are still to come.
    let mut open = vec![(0, u64::from(!rest.is_empty()))];
    while let Some((length, children)) = open.last_mut() {
        if *children == 0 {
            open.pop();
            continue;
        }
        *children -= 1;
        path.truncate(*length);
        let size = decode_varint(&mut rest).map_err(|_| cut())?;
        let name = rest.split_off(..size as usize).ok_or_else(cut)?;
        path.extend(if path.is_empty() { &[] } else { separator });
        path.extend(name.iter().map(|byte| if byte.is_ascii_control() { b' ' } else { *byte }));
        let [value, children] = [(); 2].map(|()| decode_varint(&mut rest).map_err(|_| cut()));
        if let value @ 1.. = value? {
            // With a separator in front, a name that starts with # is no comment.
            text.extend(if path.is_empty() { NO_STACK.as_bytes() } else { b";" });
            text.extend(&path);
            let _ = writeln!(text, " {value}");
            within(text.len(), MAX_INFLATED_BYTES, "bytes as folded text")?;
        }
        open.push((path.len(), children?));
        within(open.len(), MAX_ENTRIES, "levels of nesting")?;
    }
    if rest.is_empty() {
        Ok(text)
    } else {
        Err(FileError::Unusable("it goes on after its last node".to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_joined_as_each_format_asks() {
        let trie = b"\0\0\x01\x07main;pa\0\x02\x03rse\x82\x01\0\x02ck\x05\0";
        assert_eq!(folded_text(trie, b"").unwrap(), b";main;parse 130\n;main;pack 5\n");
        let tree = b"\0\x01\x01\x04main\x02\x01\x01f\x03\0";
        assert_eq!(folded_text(tree, b";").unwrap(), b"[no stack] 1\n;main 2\n;main;f 3\n");
        for length in 1..trie.len() {
            assert!(matches!(folded_text(&trie[..length], b""), Err(FileError::Incomplete(_))));
        }
    }
}
