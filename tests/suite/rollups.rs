//! Rollups, and the walk that stops at the node budget, change no answer.

use std::sync::Arc;

use flamelake_api::params::SeriesParams;
use flamelake_api::query::{DiffQuery, TreeQuery};
use flamelake_engine::Engine;
use flamelake_ingester::Sealing;
use flamelake_model::{Kind, Measure};
use flamelake_render::FlameNode;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::lake::{Lake, Sketch, at, tree_params};

const TYPES: [(&str, Kind); 4] = [
    ("cpu", Kind::Delta),
    ("goroutines", Kind::Gauge),
    ("alloc_space", Kind::Cumulative),
    ("signed", Kind::Delta),
];
const SPAN: i64 = 3 * 3600;

/// Small values, so that nodes tie and averages round, and a few that need more than 32 bits.
fn any_sketch() -> impl Strategy<Value = Sketch> {
    let frame = ("[a-d]", 1..3).prop_map(|(name, line)| format!("{name}:{line}"));
    let value = prop_oneof![30 => 1i64..4, 1 => Just(1 << 40)];
    let sample = (prop::collection::vec(frame, 0..6), value, any::<bool>(), "( thread=x)?");
    let of = prop_oneof![4 => Just(0), 4 => Just(1), 1 => Just(2), 1 => Just(3usize)];
    (of, "instance=[a-c]", 0..SPAN, prop::collection::vec(sample, 0..25), 1..3i64).prop_map(
        |(of, labels, second, samples, period)| {
            let (name, kind) = TYPES[of];
            let lines = samples.iter().map(|(stack, value, falls, labels)| {
                let sign = if name == "signed" && *falls { -1 } else { 1 };
                format!("{} {}{labels}", stack.join(";"), sign * value * period)
            });
            let sketch =
                Sketch::new(name, kind, &labels, second, &lines.collect::<Vec<_>>().join(", "));
            Sketch { measure: Measure { period, ..sketch.measure }, ..sketch }
        },
    )
}

#[derive(Debug, Clone)]
struct Question {
    query: String,
    base: String,
    prefix: Vec<String>,
    max_nodes: usize,
}

fn any_question() -> impl Strategy<Value = Question> {
    let selection = || {
        let window = prop::option::of((0..SPAN / 2, 1..SPAN));
        (window, "(&select=(instance=a|instance!=b|thread=x))?").prop_map(|(window, select)| {
            window
                .map(|(from, length)| format!("&from={from}&to={}", from + length))
                .unwrap_or_default()
                + &select
        })
    };
    let prefix = prop_oneof![4 => Just(vec![]), 1 => prop::collection::vec("[a-b]", 1..3)];
    (
        0..TYPES.len(),
        selection(),
        selection(),
        "(|||&focus=a|&ignore=c|&focus=b&ignore=d)",
        prefix,
        1..12usize,
    )
        .prop_map(|(of, current, base, filter, prefix, max_nodes)| {
            let name = format!("type={}", TYPES[of].0);
            Question {
                query: format!("{name}{current}{filter}"),
                base: format!("{name}{base}"),
                prefix,
                max_nodes,
            }
        })
}

/// Into each node, into each `(other)`, and into what is not there.
fn zooms(nodes: &[FlameNode]) -> Vec<String> {
    let odd = ["abc".to_owned(), "000000000000-99".to_owned()];
    nodes.iter().map(|node| node.id.to_string()).chain(odd).chain([String::new()]).collect()
}

async fn check(lake: &Lake, plain: &Engine, question: &Question) {
    let parse = |text: &str| tree_params(text).parse(false, plain.now()).unwrap();
    let mut query: TreeQuery = parse(&question.query);
    query.filter.prefix.clone_from(&question.prefix);
    let budget = question.max_nodes;

    let whole = plain.merge(&query).await.map_err(|error| error.to_string());
    assert_eq!(
        lake.engine.merge(&query).await.map_err(|error| error.to_string()),
        whole,
        "{question:?}"
    );
    let Ok(whole) = whole else { return };
    let costs = lake.engine.costs(&query).await.unwrap();
    assert_eq!(costs.top(false, usize::MAX), whole.top(false, usize::MAX), "{question:?}");
    for zoom in zooms(&whole.flame_graph(2 * budget).unwrap().nodes) {
        let mut outlined = query.clone();
        outlined.outline(budget, &zoom);
        let outline = lake.engine.merge(&outlined).await.unwrap();
        assert_eq!(
            outline.zoomed_flame_graph(budget, &zoom),
            whole.zoomed_flame_graph(budget, &zoom),
            "{question:?} {zoom}"
        );
    }

    let mut diff = DiffQuery {
        current: query.clone(),
        base: parse(&question.base).selection,
        absolute: budget.is_multiple_of(2),
        per: flamelake_api::query::Per::Total,
    };
    if let Ok(whole) = plain.compare(&diff).await {
        for zoom in zooms(&whole.flame_graph(budget).unwrap().nodes) {
            diff.current.outline(budget, &zoom);
            let outline = lake.engine.compare(&diff).await.unwrap();
            assert_eq!(
                outline.zoomed_flame_graph(budget, &zoom),
                whole.zoomed_flame_graph(budget, &zoom),
                "{question:?} {zoom}"
            );
        }
    }

    let params = tree_params(&question.query);
    let by_instance = SeriesParams { step: Some("20m".into()), group_by: vec!["instance".into()] };
    let mut series = by_instance.parse(&params.selection, &params.filter, plain.now()).unwrap();
    series.filter = query.filter;
    assert_eq!(
        lake.engine.series(&series).await.unwrap(),
        plain.series(&series).await.unwrap(),
        "{question:?}"
    );
}

async fn check_through_time(first: Vec<Sketch>, late: Vec<Sketch>, questions: Vec<Question>) {
    // One engine throughout, so that a stale rollup would be met.
    let lake = Lake::with(first).await;
    let plain = Engine::new(lake.store.clone(), Arc::new(|| at(86_400))).unwrap().without_rollups();
    let check_all = async || {
        for question in &questions {
            check(&lake, &plain, question).await;
        }
    };
    check_all().await;
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    check_all().await;
    lake.add(late.iter().map(Sketch::record)).await;
    check_all().await;

    // The first hour is past the retention of three days.
    lake.wait_until(3 * 86_400 + 3600).await;
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    lake.set_clock(86_400);
    assert!(lake.engine.status().await.unwrap().oldest.is_none_or(|oldest| oldest >= at(3600)));
    check_all().await;
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 60,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_answer_is_the_same_with_rollups_and_without(
        first in prop::collection::vec(any_sketch(), 10..50),
        late in prop::collection::vec(any_sketch(), 1..8),
        questions in prop::collection::vec(any_question(), 8),
    ) {
        tokio::runtime::Runtime::new().unwrap().block_on(check_through_time(first, late, questions));
    }
}

/// Its rollup holds only its own file, and must not then serve the others.
#[tokio::test]
async fn one_instance_is_rolled_up_alone() {
    let stacks: Vec<String> = (0..2500).map(|line| format!("main;f:{line} 1")).collect();
    let instances = (0..9).flat_map(|number| [0, 1000].map(|second| (number, second)));
    let sketch = |(number, second)| {
        Sketch::new("cpu", Kind::Delta, &format!("instance={number}"), second, &stacks.join(", "))
    };
    let lake = Lake::with(instances.map(sketch)).await;
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    for (select, total) in
        [("instance=3", 5000), ("instance=4&from=500", 2500), ("", 45_000), ("instance=5", 5000)]
    {
        assert_eq!(lake.folded(&format!("select={select}")).await, format!("main;f {total}"));
    }
}
