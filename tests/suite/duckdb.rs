//! DuckDB reads the store through `views.sql`, with no server.

use flamelake_ingester::Sealing;
use flamelake_model::profile::NO_LABELS;
use flamelake_model::{
    Endpoint, Frame, Kind, LabelValue, Measure, ProfileBuilder, SampleLabels, Source, Status,
};
use serde_json::Value;

use crate::support::clients::python;
use crate::support::lake::{Sketch, cpu};
use crate::support::process::{Cli, run, succeed};
use crate::support::served::{lake_in, usual_profiles};
use crate::support::{assert_has, files_under};

/// Each means the same in both dialects.
const STATEMENTS: [&str; 3] = [
    "SELECT service, instance, count(*) AS n, sum(value) AS total FROM samples WHERE type = 'cpu' GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT profile_id, stack, function, file, line, value, observed_value, labels, sample_labels, span_id, trace_id FROM samples ORDER BY profile_id, value",
    "SELECT profile_id, type, status, total, duration, weight, observed_total FROM profiles ORDER BY 1, 2",
];

fn check(store: &tempfile::TempDir) {
    let (cli, views) = (Cli::store(store.path()), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&views, cli.ok(&["views"]).stdout).unwrap();
    let theirs = succeed(python("duck.py").arg(views.path()).args(STATEMENTS)).stdout;
    let theirs: Vec<Value> =
        theirs.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(theirs, STATEMENTS.map(|sql| cli.json(&["sql", sql])));
    assert!(theirs[0].as_array().unwrap().len() > 4);
}

/// Ticks that are stored apart from their period, and every form of sample label.
fn awkward() -> flamelake_model::Record {
    let mut record = cpu("service=odd", 0, "").record();
    let measure = Measure { period: 10, ..record.profile.measures()[0].clone() };
    let mut builder = ProfileBuilder::new(vec![measure], record.profile.duration).unwrap();
    let number = |value, unit: &str| LabelValue::Number { value, unit: unit.into() };
    let pairs = [
        ("n", number(1, "")),
        ("size", number(2, "bytes")),
        ("two", number(3, "")),
        ("two", LabelValue::Text("\"".into())),
    ];
    let labels = builder
        .add_labels(SampleLabels::new(pairs.map(|(name, value)| (name.into(), value)).into()))
        .unwrap();
    let frame = builder.add_frame(Frame::named("f")).unwrap();
    builder.add_sample(&[frame, frame, frame], labels, &[30]).unwrap();
    builder.add_sample(&[], NO_LABELS, &[10]).unwrap();
    record.profile = builder.finish().unwrap();
    record
}

/// A capture among rounds, and each kind of push whose time or weight comes from its neighbours.
fn weighted() -> Vec<flamelake_model::Record> {
    let round =
        |second: i64| cpu("instance=s", second, "f 1000").scraped(second / 60 * 60, 60, Status::Ok);
    let mut capture = Sketch { seconds_long: 30, ..cpu("instance=s", 105, "f 3000") }.record();
    (capture.header.source, capture.header.endpoint) = (Source::Capture, Some(Endpoint::Cpu));
    let pushes = [0, 15, 75].into_iter().flat_map(|second| {
        [
            Sketch { seconds_long: 0, ..cpu("instance=untimed", second, "f 1") },
            cpu("instance=ebpf silent_when_idle=true", second, "f 1"),
            Sketch::new(
                "alloc_space",
                Kind::Delta,
                "instance=go pyroscope_spy=gospy",
                second,
                "f 9",
            ),
        ]
    });
    [20, 70, 200]
        .map(round)
        .into_iter()
        .chain([capture])
        .chain(pushes.map(|push| push.record()))
        .collect()
}

#[tokio::test]
async fn duckdb_gives_our_rows_whatever_files_lie_about() {
    let store = tempfile::Builder::new().prefix("it's a store ").tempdir().unwrap();
    let lake = lake_in(&store);
    lake.add(usual_profiles(0).iter().map(Sketch::record).chain([awkward()])).await;
    let retried = cpu("instance=r", 0, "main 3");
    lake.add([cpu("instance=r", 0, "").scraped(0, 60, Status::Failed("late".into()))]).await;
    lake.add([retried.scraped(0, 60, Status::Ok)]).await;
    lake.add(weighted()).await;
    lake.add((0..20).map(|small| cpu(&format!("service=s{small}"), 5, "main 1").record())).await;
    check(&store);

    // Past a snapshot, with the blocks that sealing replaced still on disk.
    for second in 0..100 {
        lake.add([cpu("instance=z", 3600 + second, "main;late 1").record()]).await;
    }
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    let files = files_under(store.path());
    assert!(files.iter().any(|file| file.starts_with("fresh/samples/")));
    assert!(files.iter().any(|file| file.ends_with(".snapshot.json")));
    assert!(files.iter().any(|file| file.starts_with("manifests/")));
    check(&store);
    // Late data replaces the day's manifest.
    lake.add([cpu("instance=z", 3599, "main;later 1").record()]).await;
    check(&store);
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    check(&store);

    let views = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&views, Cli::store(store.path()).ok(&["views"]).stdout).unwrap();
    std::fs::remove_dir_all(store.path().join("manifests")).unwrap();
    assert_has(run(python("duck.py").arg(views.path())).stderr, "manifest");
    std::fs::remove_file(store.path().join("catalog/00000000000000000101.commit.json")).unwrap();
    assert_has(run(python("duck.py").arg(views.path())).stderr, "the catalog lacks a commit");
}
