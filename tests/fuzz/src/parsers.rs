//! Every parser of outside input in `schemas`. The suite runs this too, on `seeds/`.

use std::io::Cursor;

use flamelake_formats::pyroscope::push::PushRequest;
use flamelake_formats::pyroscope::{TypeId, tries};
use flamelake_formats::{Hints, Submission, archive, jemalloc, jfr, otlp, protojson};
use flamelake_model::{CallTree, Payload, Record, Selector, Source, UnixNanos, labels, time};
use prost::Message;

const NOW: UnixNanos = UnixNanos(1_800_000_000_000_000_000);

/// What is accepted must reach the ingester as it is.
fn travels(record: Record) {
    let decoded =
        Payload::decode(&record.encode().expect("it is small")).expect("it was just written");
    let Payload::Record(decoded) = decoded else { panic!("it is no report") };
    assert_eq!(
        (&decoded.header, decoded.profile.fingerprint()),
        (&record.header, record.profile.fingerprint())
    );
}

/// Each parser is given all of it. Returns how many accepted it.
pub fn parse(input: &[u8]) -> usize {
    let submission = |name: &str| Submission {
        length: None,
        source: Source::Import,
        labels: Default::default(),
        peer: String::new(),
        time: None,
        hints: Hints { file_name: name.to_owned(), ..Hints::default() },
    };
    let (plain, text) = (submission("a"), String::from_utf8_lossy(&input[..input.len().min(200)]));
    let mut records = Vec::from_iter(plain.to_record(input, NOW));
    let whole = archive::Entry {
        name: "a".to_owned(),
        content: Ok(input.to_vec()),
        defaults: Default::default(),
    };
    let parts = Some(whole.split()).filter(|parts| parts.len() > 1).unwrap_or_default();
    let entries = archive::Reader::new(Cursor::new(input.to_vec()), "a.zip")
        .into_iter()
        .flatten()
        .chain(parts);
    records.extend(entries.filter_map(|entry| Some(plain.file_entry(&entry, NOW).ok()?.record)));
    let requests =
        otlp::ExportRequest::decode(input).into_iter().chain(protojson::from_slice(input));
    let exported = requests.flat_map(|request| otlp::decode(&request)).flatten();
    records.extend(exported.filter_map(|one| plain.record(one.decoded, NOW).ok()));
    let accepted = records.len();
    records.into_iter().for_each(travels);

    let _ = (submission(&text).to_record(b"f 1", NOW), PushRequest::check_size(input));
    jemalloc::symbol_reply(&text).for_each(|(_, symbol)| drop(jemalloc::frames(symbol)));
    let _ = jfr::decode(input, input.rchunks(64).next(), &Hints::default());
    if let Ok(selector) = text.parse::<Selector>() {
        let written = selector.to_string();
        assert_eq!(written.parse::<Selector>().expect("it was just written").to_string(), written);
    }
    let others = [
        tries::decode_trie(input, &Hints::default()).is_ok(),
        tries::decode_tree(input, &Hints::default()).is_ok(),
        Payload::decode(input).is_ok(),
        CallTree::decode(input).is_ok(),
        jemalloc::Dump::parse(input).is_ok(),
        protojson::from_slice::<PushRequest>(input).is_ok(),
        text.parse::<TypeId>().is_ok(),
        UnixNanos::parse(&text, NOW).is_ok(),
        time::parse_seconds(&text).is_ok(),
        labels::parse_pair(&text).is_ok(),
    ];
    accepted + others.into_iter().filter(|is_ok| *is_ok).count()
}
