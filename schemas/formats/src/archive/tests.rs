//! Downloads as their programs write them, and zips that must not be trusted.

use std::io::{Cursor, Write};

use flamelake_model::{Source, UnixNanos};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zip::ZipWriter;
use zip::write::FullFileOptions;

use super::*;
use crate::{Hints, Submission, folded, pprof};

const NOW: i64 = 1_800_000_000;
const MODIFIED: u32 = 1_790_000_000;
const TEXT: &[u8] = b"goroutine profile: total 1\n1 @ 0x11\n";

fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        let mut options = FullFileOptions::default();
        options
            .add_extra_data(0x5455, [&[1][..], &MODIFIED.to_le_bytes()].concat(), false)
            .unwrap();
        writer.start_file(*name, options).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn pprof_at(seconds: i64) -> Vec<u8> {
    let profile = folded::decode(b"f 1", &Hints::default()).unwrap().profile;
    pprof::encode(&profile, Some(UnixNanos::from_seconds(seconds)), &[])
}

fn import() -> Submission {
    let (labels, peer, hints) = Default::default();
    Submission { source: Source::Import, labels, peer, time: None, length: None, hints }
}

/// Each profile as `service instance labels… time`, or its refusal.
#[track_caller]
fn check(submission: &Submission, name: &str, zip: &[u8], expected: &[&str]) {
    let entries = Reader::new(Cursor::new(zip.to_vec()), name).unwrap();
    let lines = entries.filter(|entry| !is_companion(&entry.name)).map(|entry| {
        match submission.file_entry(&entry, UnixNanos::from_seconds(NOW)) {
            Ok(crate::Filed { record, .. }) => {
                let values = record.header.origin.pairs().map(|(_, value)| format!("{value} "));
                format!("{}{}", values.collect::<String>(), record.header.time.seconds())
            }
            Err(error) => error.to_string(),
        }
    });
    assert_eq!(lines.collect::<Vec<_>>(), expected);
}

#[test]
fn flags_come_first_then_the_file_and_then_its_name() {
    let download = zip(&[
        ("goroutine_pd_b_2379_1700000000.txt", TEXT),
        ("profile_tidb_a_4000_1700000000.proto", &pprof_at(1_700_000_002)),
        ("README.md", b"Read me"),
        ("__MACOSX/._README.md", b"\0"),
        ("folder/", b""),
    ]);
    check(&import(), "", &download, &["pd b:2379 1700000000", "tidb a:4000 1700000002"]);
    let labels = [("service", "s"), ("pod", "p")].map(|(a, b)| (a.into(), b.into())).into();
    let flags = Submission { labels, time: Some(UnixNanos::from_seconds(5)), ..import() };
    check(&flags, "", &download, &["s p p 5"; 2]);
    let push = Submission { source: Source::Push, ..import() };
    check(&push, "", &download, &["unknown  1790000000", "unknown  1700000002"]);
}

#[test]
fn the_random_number_of_tidb_dashboard_is_no_time() {
    let text = ("goroutine_tidb_a_4000_1700000000.txt", TEXT);
    let with_cpu = zip(&[text, ("cpu_tidb_a_4000_12.proto", &pprof_at(1_750_000_000))]);
    check(&import(), "", &with_cpu, &["tidb a:4000 1750000000"; 2]);
    let alone = zip(&[text, ("README.md", b"open cpu_xxx.proto")]);
    check(&import(), "", &alone, &["tidb a:4000 1790000000"]);
    check(&import(), "", &zip(&[text]), &["tidb a:4000 1790000000"]);
    let round = zip(&[text, ("goroutine_tidb_b_4000_1700000000.txt", TEXT)]);
    check(&import(), "", &round, &["tidb a:4000 1700000000", "tidb b:4000 1700000000"]);
}

#[test]
fn a_debug_zip_is_named_by_its_settings_or_its_own_name() {
    let pprof = pprof_at(1_750_000_000);
    for (name, config, expected) in [
        ("", r#"{"advertise-address": "fd00::1", "port": 4000}"#, "tidb [fd00::1]:4000 1750000000"),
        ("", r#"{"advertise-client-urls": "https://p:2379,x"}"#, "pd p:2379 1750000000"),
        ("a/tidb_debug.zip", "", "tidb  1750000000"),
    ] {
        let mut files = ["heap", "allocs", "mutex", "profile"].map(|n| (n, &pprof[..])).to_vec();
        files.extend([("goroutine", TEXT), ("config", config.as_bytes()), ("version", b"v8")]);
        check(&import(), name, &zip(&files), &[expected; 4]);
    }
}

#[test]
fn the_folders_of_our_own_download_are_clusters() {
    let download = zip(&[
        ("README.md", b"Each file is named `KIND_SERVICE_HOST_PORT_TIME`"),
        ("2/goroutine_api_a_80_1700000000.txt", TEXT),
        ("2/prod/goroutine_api_a_80_1700000000.txt", TEXT),
    ]);
    check(&import(), "", &download, &["api a:80 1700000000", "api a:80 prod 1700000000"]);
}

#[test]
fn a_name_tells_mutex_from_block() {
    let measure =
        flamelake_model::Measure::new("contentions", "count", flamelake_model::Kind::Delta);
    let profile =
        flamelake_model::Profile::from_stacks(measure, Default::default(), [(["f"], 1)]).unwrap();
    for (name, expected) in [("mutex_tidb_block", "mutex_count"), ("block_tidb_a", "block_count")] {
        let mut submission = import();
        submission.hints.file_name = format!("{name}_4000_1700000000.proto");
        let bytes = pprof::encode(&profile, None, &[]);
        let record = submission.to_record(&bytes, UnixNanos::from_seconds(NOW)).unwrap();
        assert_eq!(record.profile.measures()[0].name, expected);
    }
}

#[test]
fn an_entry_that_cannot_be_read_does_not_stop_the_others() {
    let mut bytes =
        zip(&[("a", TEXT), ("b", &zip(&[("b", &zip(&[("b", &zip(&[]))]))])), ("c", TEXT)]);
    let first_listed = bytes.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    bytes[first_listed + 8] |= 1;
    let expected = [
        "it cannot be unzipped: it is encrypted; unpack the zip with its password",
        "it cannot be unzipped: archives nest more than 3 deep; unpack the outer one",
        "unknown  1790000000",
    ];
    check(&import(), "", &bytes, &expected);
    let cut = Reader::new(Cursor::new(bytes[..bytes.len() - 30].to_vec()), "").err().unwrap();
    assert!(cut.to_string().contains("truncated"));
}

#[test]
fn reading_stops_at_the_allowance_which_counts_gzip_too() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    gzip.write_all(&[b'a'; 60_000]).unwrap();
    let gzip = gzip.finish().unwrap();
    let bytes = zip(&[("a", &gzip), ("b", &gzip), ("c", &gzip)]);
    let mut reader = Reader::new(Cursor::new(bytes), "").unwrap();
    reader.files.allowance.bytes = 100_000;
    let results: Vec<_> = reader.map(|entry| entry.content).collect();
    assert!(matches!(results[..], [Ok(_), Err(FileError::Limit(_))]));
}

#[test]
fn a_support_bundle_is_read_through_its_layers() {
    let mut tar = tar::Builder::new(Vec::new());
    let long = format!("{}/goroutine_api_a_80_1700000000.txt", "folder".repeat(30));
    let inner = zip(&[("b.zip", &zip(&[("dump", TEXT)]))]);
    for (name, bytes) in
        [(long.as_str(), &zstd::encode_all(TEXT, 1).unwrap()), ("node.zip", &inner)]
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    let plain = tar.into_inner().unwrap();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&plain).unwrap();
    for bundle in [
        gzip.finish().unwrap(),
        zstd::encode_all(&plain[..], 1).unwrap(),
        plain[..plain.len() - 1024].to_vec(),
    ] {
        assert!(is_archive(&bundle));
        check(&import(), "", &bundle, &["unknown  1790000000", "api a:80 1700000000"]);
        assert!(Reader::new(Cursor::new(bundle[..bundle.len() * 9 / 10].to_vec()), "").is_err());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn damage_is_noticed_or_harmless(edits in prop::collection::vec(any::<(usize, u8)>(), 1..3)) {
        let mut bytes = zip(&[("é/goroutine_pd_[__1]_2379_1700000000.txt", TEXT)]);
        for (at, byte) in edits {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        for entry in Reader::new(Cursor::new(bytes), "").into_iter().flatten() {
            let record = import().file_entry(&entry, UnixNanos::from_seconds(NOW));
            prop_assert!(record.is_err() || entry.content.unwrap() == TEXT);
        }
    }
}
