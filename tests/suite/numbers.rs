//! What a number means: `docs/numbers.md`, and the mistakes that other profilers have shipped.

use flamelake_ingester::Sealing;
use flamelake_model::{Kind, Measure, Record, Status};

use crate::support::assert_has;
use crate::support::lake::{EPOCH, Lake, Sketch, cpu};

fn heap(labels: &str, second: i64, stacks: &str) -> Sketch {
    Sketch::new("inuse_space", Kind::Gauge, labels, second, stacks)
}

fn counter(labels: &str, second: i64, stacks: &str) -> Sketch {
    Sketch::new("alloc_space", Kind::Cumulative, labels, second, stacks)
}

async fn notes(lake: &Lake, query: &str) -> String {
    lake.merge(query)
        .await
        .map_or_else(|error| format!("error: {error}"), |merged| merged.summary.lines().join("\n"))
}

/// Each series as `labels: second=value ...`.
async fn points(lake: &Lake, query: &str) -> Vec<String> {
    let series = lake.series(query).await.unwrap().series;
    let line = |series: &flamelake_core::series::Series| {
        let points = series
            .points
            .iter()
            .map(|point| format!(" {}={}", point.time.seconds() - EPOCH, point.value));
        format!(
            "{}:{}",
            series.labels.values().cloned().collect::<Vec<_>>().join(","),
            points.collect::<String>()
        )
    };
    series.iter().map(line).collect()
}

#[tokio::test]
async fn a_delta_belongs_to_a_window_by_its_start() {
    let lake = Lake::with([
        cpu("", 59, "a 1"),
        cpu("", 60, "a 10"),
        cpu("", 119, "a 100"),
        cpu("", 120, "a 1000"),
    ])
    .await;
    assert_eq!(lake.folded("from=60&to=120").await, "a 110");
    // A series spreads each profile over its ten seconds.
    assert_eq!(points(&lake, "step=1m").await, [": 0=0 60=21 120=1090"]);
}

#[tokio::test]
async fn deltas_are_not_differenced_again() {
    let lake = Lake::with(
        [0, 10, 20]
            .map(|second| Sketch::new("alloc_space", Kind::Delta, "instance=a", second, "f 10")),
    )
    .await;
    assert_eq!(lake.folded("type=alloc_space").await, "f 30");
}

#[tokio::test]
async fn cores_are_over_profiled_time_and_an_empty_profile_is_such_time() {
    for order in [[0, 1], [1, 0]] {
        let sketches = [cpu("instance=a", 0, ""), cpu("instance=a", 600, "f 5000000000")];
        let lake = Lake::new();
        for at in order {
            lake.add([sketches[at].record()]).await;
        }
        let summary = lake.merge("").await.unwrap().summary;
        assert_eq!(
            (summary.total, summary.profiled_seconds, summary.rate),
            (Some(5_000_000_000), Some(20.0), Some(0.25))
        );
        // A quiet step is zero, and a step without a profile is missing.
        assert_eq!(points(&lake, "step=5m").await, [": 0=0 600=5000000000"]);
    }
}

#[tokio::test]
async fn a_rate_is_not_guessed_when_a_duration_is_unknown() {
    let lake =
        Lake::with([cpu("", 0, "f 5"), Sketch { seconds_long: 0, ..cpu("", 1, "f 5") }]).await;
    let summary = lake.merge("").await.unwrap().summary;
    assert_eq!((summary.total, summary.rate), (Some(10), None));
}

#[tokio::test]
async fn profiles_of_different_periods_add_up_by_time() {
    let with_period =
        |period, sketch: Sketch| Sketch { measure: Measure { period, ..sketch.measure }, ..sketch };
    let lake =
        Lake::with([with_period(1, cpu("", 0, "a 1")), with_period(99, cpu("", 1, "b 99"))]).await;
    assert_eq!(lake.folded("").await, "a 1, b 99");
}

#[tokio::test]
async fn levels_are_averaged_over_time_and_added_over_instances() {
    for type_name in ["inuse_space", "inuse_objects", "goroutines"] {
        let snapshot =
            |instance, second| Sketch::new(type_name, Kind::Gauge, instance, second, "f 100");
        let seldom = (0..=600).step_by(300).map(|second| snapshot("instance=a", second));
        let often = (0..=600).step_by(10).map(|second| snapshot("instance=b", second));
        let lake = Lake::with(seldom.chain(often)).await;
        for window in ["", "&from=0&to=600", "&from=123&to=124", "&from=-9000&to=9000"] {
            assert_eq!(
                lake.folded(&format!("type={type_name}{window}")).await,
                "f 200",
                "{window}"
            );
        }
        assert_eq!(
            points(&lake, &format!("type={type_name}&step=5m&to=600")).await,
            [": 0=200 300=200"]
        );
    }
}

#[tokio::test]
async fn a_snapshot_weighs_as_long_as_it_holds() {
    let lake =
        Lake::with([heap("instance=a", 3590, "f 100"), heap("instance=a", 3620, "f 500")]).await;
    assert_eq!(lake.folded("type=inuse_space&from=3590&to=3630").await, "f 200");
    assert_eq!(
        lake.folded("type=inuse_space&from=3600&to=3610").await,
        "f 100",
        "held from the hour before"
    );
    assert_eq!(lake.folded("type=inuse_space&from=3649").await, "f 500");
    assert_eq!(lake.folded("type=inuse_space&from=3650").await, "", "when the next was due");
    lake.set_clock(3680);
    assert_eq!(lake.folded("type=inuse_space&from=3670").await, "f 500", "the next may be late");
    lake.set_clock(3630);
    assert_eq!(lake.folded("type=inuse_space").await, "f 200", "not into the future");
}

#[tokio::test]
async fn a_slow_schedule_holds_for_its_interval() {
    let lake = Lake::new();
    lake.add([heap("instance=a", 0, "f 7").scraped(0, 3600, Status::Ok)]).await;
    assert_eq!(lake.folded("type=inuse_space&from=3599").await, "f 7");
    assert_eq!(lake.folded("type=inuse_space&from=3600").await, "");
}

#[tokio::test]
async fn an_instance_replaced_half_way_is_one_instance() {
    let life = |name, from: i64| {
        (from..from + 36_000).step_by(240).map(move |second| heap(name, second, "f 1000"))
    };
    let lake = Lake::with(life("instance=old", 0).chain(life("instance=new", 36_000))).await;
    assert_eq!(lake.folded("type=inuse_space").await, "f 1000");
}

#[tokio::test]
async fn a_snapshot_ends_at_the_next_even_if_that_is_not_selected() {
    let lake = Lake::with([
        heap("instance=a version=1", 0, "f 100"),
        heap("instance=a version=2", 60, "f 900"),
        heap("instance=a cluster=other", 0, "g 5"),
    ])
    .await;
    assert_eq!(lake.folded("type=inuse_space&to=120").await, "f 500, g 5");
    assert_eq!(lake.folded("type=inuse_space&select=version=1").await, "f 100");
    assert_eq!(lake.folded("type=inuse_space&select=version=1&from=60").await, "");
}

#[tokio::test]
async fn snapshots_of_one_instant_share_it() {
    let lake = Lake::with([heap("", 0, "f 100"), heap("", 0, "f 300")]).await;
    assert_eq!(lake.folded("type=inuse_space").await, "f 200");
}

#[tokio::test]
async fn a_huge_level_held_for_long_does_not_overflow() {
    let lake =
        Lake::with((0..100).map(|n| heap("instance=a", n * 300, "f 4611686018427387904"))).await;
    assert_eq!(lake.folded("type=inuse_space").await, "f 4611686018427387904");
}

#[tokio::test]
async fn a_change_never_passes_for_a_level() {
    let change = Sketch::new("inuse_space", Kind::Delta, "instance=a", 0, "grew 8, shrank -3");
    let lake = Lake::with([change]).await;
    assert_eq!(lake.folded("type=inuse_space").await, "grew 8, shrank -3");
    assert_has(notes(&lake, "type=inuse_space").await, "5 B of change");
    lake.add([heap("instance=a", 0, "f 100").record()]).await;
    assert_eq!(lake.folded("type=inuse_space").await, "f 100");
    assert_has(notes(&lake, "type=inuse_space").await, "Left out: 1 profile of changes");
    assert_eq!(lake.folded("type=inuse_space&select=__kind__=delta").await, "grew 8, shrank -3");
}

#[tokio::test]
async fn readings_of_one_instance_give_their_increase() {
    let readings = [
        (0, "f 1000100, old 7"),
        (60, "f 1000150, old 7"),
        (120, "f 20"),
        (4000, "f 21, g 5000000"),
    ];
    let lake =
        Lake::with(readings.map(|(second, stacks)| counter("instance=a", second, stacks))).await;
    assert_eq!(lake.folded("type=alloc_space").await, "f 71, g 5000000");
    assert_eq!(points(&lake, "type=alloc_space&step=1m&ignore=g&to=121").await, [": 0=50 60=20"]);
    assert_has(notes(&lake, "type=alloc_space").await, "1 restart");
    assert_eq!(lake.folded("type=alloc_space&to=61").await, "f 50");
    assert_eq!(lake.folded("type=alloc_space&to=60").await, "f 1000100, old 7");
    assert_has(notes(&lake, "type=alloc_space&to=60").await, "since process start");
}

#[tokio::test]
async fn a_restart_is_found_even_when_the_total_grew() {
    let lake = Lake::with([
        counter("instance=a", 0, "f 10, g 10"),
        counter("instance=a", 60, "f 500, g 9"),
    ])
    .await;
    assert_eq!(lake.folded("type=alloc_space").await, "f 500, g 9");
}

#[tokio::test]
async fn a_function_that_changes_its_file_is_no_restart() {
    let lake = Lake::with([
        counter("instance=a", 0, "f@inlined.go:3 100"),
        counter("instance=a", 60, "f@f.go:3 101"),
    ])
    .await;
    assert_eq!(lake.folded("type=alloc_space").await, "f 1");
}

#[tokio::test]
async fn readings_that_cannot_be_subtracted_are_never_added() {
    for labels in [["", ""], ["instance=a", "instance=b"]] {
        let lake =
            Lake::with([counter(labels[0], 0, "f 100"), counter(labels[1], 60, "f 150")]).await;
        let refusal = notes(&lake, "type=alloc_space").await;
        assert_has(&refusal, "error: these are 2 readings");
        // The refusal offers a selector that works.
        let selector = refusal.lines().nth(1).unwrap().split_whitespace().next().unwrap();
        assert_eq!(lake.folded(&format!("type=alloc_space&select={selector}")).await, "f 100");

        lake.add([Sketch::new("alloc_space", Kind::Delta, "instance=c", 0, "f 3").record()]).await;
        assert_eq!(lake.folded("type=alloc_space").await, "f 3");
        assert_has(notes(&lake, "type=alloc_space").await, "Left out: 2 readings");
    }
}

#[tokio::test]
async fn different_units_are_never_added() {
    let in_unit = |unit, second| Sketch {
        measure: Measure::new("energy", unit, Kind::Delta),
        ..cpu("", second, "f 2")
    };
    let lake = Lake::with([in_unit("joules", 0), in_unit("calories", 1)]).await;
    assert_has(notes(&lake, "type=energy").await, "cannot be added: calories, joules");
    assert_eq!(lake.folded("type=energy&select=__unit__=joules").await, "f 2");
}

#[tokio::test]
async fn a_function_is_one_node_whether_or_not_it_was_inlined() {
    let lake = Lake::with([cpu("", 0, "outer:1;+inner 3, outer:2 2, outer:3;inner 4")]).await;
    let nodes = lake.merge("").await.unwrap().flame_graph(9).unwrap().nodes;
    let nodes: Vec<_> =
        nodes.iter().map(|node| (node.level, &*node.name, node.own, node.total)).collect();
    assert_eq!(nodes, [(0, "total", 0, 9), (1, "outer", 2, 9), (2, "inner", 7, 7)]);
}

#[tokio::test]
async fn the_same_content_from_two_instances_counts_twice() {
    let lake = Lake::with(["instance=a", "instance=b"].map(|labels| cpu(labels, 0, "f 4"))).await;
    assert_eq!(lake.folded("").await, "f 8");
}

#[tokio::test]
async fn filters_keep_drop_and_reshape_stacks() {
    let lake =
        Lake::with([cpu("", 0, "m:1;a:2;gc:3 1, m:1;a:4 2, m:5;(*T).b:6;gc:3 4, m:5;(*T).b:6 8")])
            .await;
    for (query, expected) in [
        ("", "m;(*T).b 8, m;(*T).b;gc 4, m;a 2, m;a;gc 1"),
        ("focus=gc", "m;(*T).b;gc 4, m;a;gc 1"),
        ("focus=gc&focus=^a$", "m;a;gc 1"),
        ("focus=(*T).b&ignore=gc", "m;(*T).b 8"),
        ("hide=^a$|b$", "m 10, m;gc 5"),
        ("hide=gc&focus=gc", "m;(*T).b 4, m;a 1"),
        ("hide=.", "[no stack] 15"),
        ("invert&hide=^m", "(*T).b 8, a 2, gc;(*T).b 4, gc;a 1"),
        ("by=line&focus=^a$", "m :1;a :2;gc :3 1, m :1;a :4 2"),
    ] {
        assert_eq!(lake.folded(query).await, expected, "{query}");
    }
    assert_has(notes(&lake, "focus=gc").await, "The filters keep 33.33% of 15 ns");
    assert_has(
        notes(&lake, "focus=(x").await,
        "no sample passes focus \"(x\" (taken as plain text",
    );
}

#[tokio::test]
async fn sample_labels_filter_and_group_like_any_other() {
    let lake = Lake::with([
        cpu("service=kv instance=a", 0, "f 1 thread=raft, f 2 thread=grpc, f 4"),
        cpu("service=kv instance=a", 60, "f 8 thread=grpc"),
        cpu("service=db instance=b", 0, "f 16"),
    ])
    .await;
    let summary = lake.merge("select=thread=raft").await.unwrap().summary;
    assert_eq!(
        (summary.total, summary.profiled_seconds),
        (Some(1), Some(20.0)),
        "idle time counts, other services do not"
    );
    assert_eq!(lake.folded("select=thread!=raft").await, "f 30");
    let by_thread = points(&lake, "step=1m&group_by=thread,service").await;
    assert_eq!(by_thread, ["db,: 0=16", "kv,: 0=4 60=0", "kv,grpc: 0=2 60=8", "kv,raft: 0=1 60=0"]);
}

#[tokio::test]
async fn stacks_that_lost_their_callers_keep_their_weight_and_are_noted() {
    let cut: Vec<String> = (1..=64).map(|depth| format!("f{depth}")).collect();
    let lake = Lake::with([cpu("", 0, &format!("main;f1 3, {} 1", cut.join(";")))]).await;
    assert_has(notes(&lake, "").await, "cpu: 4 ns");
    assert_has(notes(&lake, "").await, "About 25.00% is in stacks that the profiler probably cut");
}

#[tokio::test]
async fn a_miss_says_what_there_is() {
    assert_has(notes(&Lake::new(), "").await, "no profiles yet");
    let lake = Lake::with([
        cpu("instance=a zone=eu", 0, "f 1"),
        cpu("instance=b", 90, "f 1"),
        heap("", 0, "f 1"),
    ])
    .await;
    for (query, expected) in [
        (
            "type=inuse-space",
            "error: there is no type \"inuse-space\" (did you mean inuse_space?); the types are cpu, inuse_space",
        ),
        (
            "select=zon=eu",
            "error: there is no label \"zon\" (did you mean zone?); the labels are instance, service, zone",
        ),
        ("select=zon!=eu", "zon!=\"eu\" excludes nothing: there is no label"),
        ("select=service=apl", "the services are api."),
        ("select=instance=c", "instance is a, b."),
        (
            "type=inuse_space&select=instance=c",
            "There is inuse_space data at 2026-01-01T00:00:00Z.",
        ),
        ("type=wall", "There is no wall data; the types are cpu, inuse_space."),
        ("from=900", "There is cpu data from 2026-01-01T00:00:00Z to 2026-01-01T00:01:30Z."),
        (
            "from=900&select=instance=b",
            "There is cpu data for {instance=\"b\"} at 2026-01-01T00:01:30Z.",
        ),
    ] {
        assert_has(notes(&lake, query).await, expected);
    }
    assert_eq!(lake.merge("from=900").await.unwrap().summary.total, None);
}

/// `cores` from each of these instances, for ten minutes of rounds at moving turns.
fn rounds(instances: &[&str], cores: f64) -> Vec<Record> {
    let mut records = Vec::new();
    for (turn, instance) in (0..).zip(instances) {
        for minute in 0..10 {
            let second = minute * 60 + (minute + turn) % 6 * 10;
            let stacks = format!("main;work {}", cores * 1e10);
            records.push(cpu(&format!("instance={instance}"), second, &stacks).scraped(
                minute * 60,
                60,
                Status::Ok,
            ));
        }
    }
    records
}

#[tokio::test]
async fn a_scraped_and_a_pushed_service_that_do_the_same_work_are_the_same_size() {
    let lake =
        Lake::with((0..60).map(|n| cpu("service=db instance=p", n * 10, "serve 10000000000")))
            .await;
    lake.add(rounds(&["a", "b"], 0.5)).await;
    for _ in ["fresh", "sealed"] {
        assert_eq!(lake.folded("").await, "main;work 600000000000, serve 600000000000");
        assert_has(
            notes(&lake, "service=api").await,
            "cpu: 10.00 min in 10.00 min (1.000 cores, 0.500 cores per instance)",
        );
        let sql = "SELECT service, sum(total) / 1e9, sum(observed_total) / 1e9, max(weight), sum(total) * 1.0 / sum(duration) \
                   FROM profiles GROUP BY 1 ORDER BY 1";
        assert_eq!(lake.sql(sql).await, "api|600.0|100.0|6.0|0.5\ndb|600.0|600.0|1.0|1.0");
        assert_eq!(
            lake.sql("SELECT sum(value) / 1e9, sum(observed_value) / 1e9 FROM samples").await,
            "1200.0|700.0"
        );
        lake.ingester.maintain(Sealing::Everything).await.unwrap();
    }
    assert_eq!(
        lake.folded(&format!("select=__round__={EPOCH},instance=a")).await,
        "main;work 5000000000",
        "as in its file"
    );
    for step in ["7s", "15s", "1m", "1h"] {
        let series = lake.series(&format!("service=api&step={step}")).await.unwrap().series;
        assert!(
            series[0].points.iter().all(|point| (point.rate.unwrap() - 1.0).abs() < 1e-9),
            "{step}"
        );
        assert_eq!(series[0].points.iter().map(|point| point.value).sum::<i64>(), 600_000_000_000);
    }
}

#[tokio::test]
async fn an_instance_equals_its_identical_peers() {
    let lake =
        Lake::with(["a", "b", "c"].map(|name| heap(&format!("instance={name}"), 0, "f 100"))).await;
    lake.add(rounds(&["a", "b", "c"], 0.5)).await;
    for (type_name, in_total) in [("inuse_space", "-100.0"), ("cpu", "-0.5")] {
        let change = async |more: &str| {
            let call = format!(
                "diff('{type_name}', 'instance=a', base_select => 'instance!=a', sort => 'self'{more})"
            );
            lake.sql(&format!("SELECT round(self_change, 6) FROM {call} LIMIT 1")).await
        };
        assert_eq!([change("").await, change(", per => 'total'").await], ["0.0", in_total]);
    }
}

#[tokio::test]
async fn a_sum_is_right_or_refused_with_the_query_to_use() {
    let huge = |second, value: i64| cpu("service=huge", second, &format!("f {value}"));
    let lake = Lake::with([
        cpu("instance=a", 0, "main;f 7, main;g 1"),
        heap("instance=a", 0, "main;f 100"),
        heap("instance=a", 60, "main;f 300"),
        heap("instance=b", 5, "main;f 50"),
        huge(0, i64::MAX),
        huge(10, i64::MAX),
        huge(20, 5),
    ])
    .await;
    let (mixed, stacked) = (
        "adds cpu to inuse_space, which cannot be added. Choose one, as in WHERE type = 'cpu'",
        "FROM top('inuse_space')",
    );
    for (sql, expected) in [
        ("SELECT function, sum(value) FROM api GROUP BY 1", mixed),
        ("SELECT sum(total / 1e9) FROM profiles p WHERE p.service = 'api'", mixed),
        (
            "SELECT f, sum(v) FROM (SELECT unnest(stack) AS f, value AS v FROM api) GROUP BY 1",
            mixed,
        ),
        ("SELECT sum(value) OVER (PARTITION BY function) FROM api", mixed),
        ("SELECT sum(s.value) FROM api s JOIN profiles p USING (profile_id)", mixed),
        ("SELECT type, sum(value) FROM api GROUP BY type", stacked),
        ("SELECT sum(value) FROM api WHERE type = 'inuse_space'", stacked),
        ("SELECT sum(value) FROM samples WHERE service = 'huge'", "more than a 64-bit integer"),
        (
            "SELECT sum(value) OVER () FROM samples WHERE service = 'huge'",
            "more than a 64-bit integer",
        ),
        (
            "SELECT sum(n) FROM (VALUES (9223372036854775807), (1)) AS t (n)",
            "more than a 64-bit integer",
        ),
        ("SELECT version FROM samples", "No field named version"),
        ("SELECT labels->>'zone' FROM samples", "write labels['zone']"),
    ] {
        let sql = format!("WITH api AS (SELECT * FROM samples WHERE service = 'api') {sql}");
        let answer = lake.sql(&sql).await;
        assert!(answer.starts_with("error: ") && answer.contains(expected), "{sql}\n{answer}");
    }
    for (sql, expected) in [
        ("SELECT sum(value) FROM api WHERE function = 'g'", "1"),
        (
            "SELECT sum(value) FILTER (WHERE type = 'cpu'), sum(CASE WHEN type = 'cpu' THEN value ELSE 0 END) FROM api",
            "8|8",
        ),
        ("SELECT sum(CASE WHEN value > 5 THEN 1 ELSE 0 END) FROM api", "4"),
        (
            "SELECT sum(value) FROM api WHERE type = 'inuse_space' AND time < '2026-01-01T00:01:00Z'",
            "150",
        ),
        (
            "SELECT sum(value) / count(DISTINCT profile_id) FROM api WHERE type = 'inuse_space'",
            "150",
        ),
        ("SELECT max(s) FROM (SELECT sum(value) AS s FROM api GROUP BY profile_id, type)", "300"),
        (
            "SELECT function, sum(value), grouping(function) FROM api WHERE type = 'cpu' GROUP BY ROLLUP (function) HAVING sum(value) > 1 ORDER BY 2",
            "f|7|0\n|8|1",
        ),
        (
            "SELECT (SELECT sum(value) FROM samples s WHERE s.profile_id = p.profile_id) FROM profiles p WHERE instance = 'b'",
            "50",
        ),
    ] {
        let sql = format!("WITH api AS (SELECT * FROM samples WHERE service = 'api') {sql}");
        assert_eq!(lake.sql(&sql).await, expected, "{sql}");
    }
    lake.add([cpu("version=1", 0, "f 1").record()]).await;
    assert_has(lake.sql("SELECT 1 FROM samples GROUP BY version").await, "write labels['version']");
}
