//! The watcher over the real store and engine, on a clock that the test sets.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use flamelake_analysis::Findings;
use flamelake_api::watch::Presence;
use flamelake_api::{Inquiry, QueryError};
use flamelake_engine::Engine;
use flamelake_model::watch::{FindingKind, KeptFinding};
use flamelake_model::{BuildId, Kind, Record, TimeRange};
use flamelake_watcher::{Profiles, Watcher};

use crate::support::lake::{Lake, Sketch, at, cpu};
use crate::support::releases::{healthy, running, slow};
use crate::support::{assert_has, bulky_text};

const DAY: i64 = 1440;

struct EngineProfiles(Arc<Engine>);

#[async_trait]
impl Profiles for EngineProfiles {
    async fn presences(
        &self,
        service: &str,
        window: TimeRange,
    ) -> Result<Vec<Presence>, QueryError> {
        Ok(self.0.presences(service, window).await.unwrap())
    }

    async fn findings(&self, inquiry: &Inquiry) -> Result<Findings, QueryError> {
        Ok(self.0.findings(inquiry).await.unwrap())
    }
}

fn watcher(lake: &Lake) -> Watcher {
    let engine = lake.engine.clone();
    Watcher::new(
        lake.store.clone(),
        Arc::new(EngineProfiles(engine.clone())),
        Arc::new(move || engine.now()),
        None,
    )
}

fn new_lake() -> Lake {
    let lake = Lake::new();
    lake.set_clock(0);
    lake
}

/// Stores the records `minutes` at a time, and lets each watcher look after each part.
async fn live(lake: &Lake, watchers: &mut [Watcher], mut records: Vec<Record>, minutes: i64) {
    while let Some(first) =
        records.iter().map(|one| one.header.time.seconds() - at(0).seconds()).min()
    {
        let end = first + 60 * minutes;
        lake.set_clock(end);
        lake.add(records.extract_if(.., |one| one.header.time < at(end))).await;
        let steps = watchers.iter_mut().map(|one| one.step(Duration::MAX));
        futures::future::try_join_all(steps).await.unwrap();
    }
}

async fn kept(lake: &Lake) -> Vec<KeptFinding> {
    lake.listing().await.watch.findings.values().map(|one| (**one).clone()).collect()
}

async fn verdicts(lake: &Lake) -> Vec<String> {
    lake.listing().await.watch.deploys.values().map(|one| one.summary.clone()).collect()
}

#[tokio::test]
async fn two_watchers_give_each_deploy_one_verdict_and_a_slow_one_a_finding_until_it_is_replaced() {
    let lake = new_lake();
    let mut watchers = [watcher(&lake), watcher(&lake)];
    live(&lake, &mut watchers, healthy("version=1.3", 0..60), 60).await;
    live(&lake, &mut watchers, healthy("version=1.4", 60..120), 20).await;
    assert_eq!(verdicts(&lake).await, ["api 1.4: no change over 2% in any function"]);

    live(&lake, &mut watchers, slow("version=1.5", 120..132), 6).await;
    assert_eq!(kept(&lake).await.len(), 1, "a large regression is told after ten minutes");
    live(&lake, &mut watchers, slow("version=1.5", 132..222), 30).await;
    let [finding] = &kept(&lake).await[..] else { panic!("{:#?}", kept(&lake).await) };
    let (symptom, growth) = (&finding.symptom, &finding.symptom.growth);
    assert!(growth.low < 0.8 && 0.8 < growth.high && growth.high - growth.low < 0.05, "{growth:?}");
    assert!(
        symptom.summary.starts_with("api 1.5 costs 0.")
            && symptom.summary.ends_with("), in `checkFraud`")
    );
    assert_eq!(verdicts(&lake).await[1], symptom.summary);
    assert_eq!(
        (symptom.began, finding.first_seen, finding.resolved),
        (at(120 * 60), at(132 * 60), None)
    );
    assert!(finding.last_seen >= at(190 * 60));

    // Other watchers take over.
    let mut watchers = [watcher(&lake)];
    live(&lake, &mut watchers, healthy("version=1.6", 222..282), 30).await;
    assert_eq!(
        Vec::from_iter(kept(&lake).await.iter().map(|one| one.resolved)),
        [Some(at(252 * 60))]
    );
    let all = verdicts(&lake).await;
    assert!(all.len() == 3 && all[2].contains("cores less"), "{all:?}");
}

#[tokio::test]
async fn a_build_is_a_release_and_a_canary_is_judged_by_itself_in_its_own_cluster() {
    let built = |mut records: Vec<Record>, id, keep: fn(&str) -> bool| {
        records.retain(|one| keep(&one.header.origin.instance));
        records.iter_mut().for_each(|one| one.profile.build_id = BuildId::new(id));
        records
    };
    let lake = new_lake();
    let records = [
        built(healthy("cluster=east", 0..60), "0a1b", |_| true),
        built(healthy("cluster=east", 60..240), "0a1b", |name| name != "a"),
        built(slow("cluster=east", 60..240), "2c3d", |name| name == "a"),
        built(slow("", 0..240), "4e5f", |_| true),
    ];
    live(&lake, &mut [watcher(&lake)], records.concat(), 40).await;
    let [finding] = &kept(&lake).await[..] else { panic!("{:#?}", kept(&lake).await) };
    assert_has(&finding.symptom.summary, "api build 2c3d in east costs 0.");
    assert!(
        (finding.symptom.growth.change - 0.2).abs() < 0.01 && finding.resolved.is_none(),
        "{finding:#?}"
    );
}

#[tokio::test]
async fn a_step_a_leak_and_an_odd_instance_are_one_finding_each() {
    let heap = |minute: i64, instance| {
        let stacks =
            format!("main;cache 9000000, main;audit;malloc {}", 1 + 50_000 * (minute - 30).max(0));
        Sketch::new(
            "inuse_space",
            Kind::Gauge,
            &format!("service=leaky instance={instance}"),
            minute * 60,
            &stacks,
        )
        .record()
    };
    let records = [
        running("service=stepping", 0..180, |minute, _| {
            (minute >= 70).then_some(("main;serve;retry", 1000))
        }),
        running("service=odd", 0..180, |minute, name| {
            (minute >= 40 && name == "c").then_some(("compact", 4000))
        }),
        running("service=bursting", 0..180, |minute, _| {
            (70..78).contains(&minute).then_some(("backup", 4000))
        }),
        (0..180).flat_map(|minute| [heap(minute, "a"), heap(minute, "b")]).collect(),
    ];
    let lake = new_lake();
    live(&lake, &mut [watcher(&lake)], records.concat(), 30).await;
    let mut found = kept(&lake).await;
    found.sort_by_key(|one| one.symptom.subject.clone());
    let told = |one: &KeptFinding| {
        format!(
            "{} {:?} {:?}",
            one.symptom.subject.service, one.symptom.functions, one.symptom.instances
        )
    };
    assert_eq!(
        Vec::from_iter(found.iter().map(told)),
        [r#"leaky ["audit"] ["a", "b"]"#, r#"odd ["compact"] ["c"]"#, r#"stepping ["retry"] []"#]
    );
    assert_has(&found[0].symptom.summary, "leaky leaks memory in 2 processes: the worst holds 2.8");
    assert_has(&found[2].symptom.summary, "Since 2026-01-01T01:10:00Z, stepping costs 0.");
}

#[tokio::test]
async fn a_creep_shows_against_history() {
    let lake = new_lake();
    let hourly = |day: i64, millis| {
        let hours = (0..24).map(|hour| day * DAY + 60 * hour);
        Vec::from_iter(hours.flat_map(|minute| {
            running("", minute..minute + 2, |_, _| Some(("main;serve;scan", millis)))
        }))
    };
    lake.set_clock(DAY * 60);
    lake.add(hourly(0, 500)).await;
    lake.maintain_at(DAY * 60 + 3600).await;
    lake.maintain_at(8 * DAY * 60).await;
    assert_eq!(lake.listing().await.blocks().count(), 0);
    lake.add(hourly(7, 1500)).await;
    live(
        &lake,
        &mut [watcher(&lake)],
        running("", 8 * DAY..8 * DAY + 15, |_, _| Some(("main;serve;scan", 1500))),
        15,
    )
    .await;
    let [finding] = &kept(&lake).await[..] else { panic!("{:#?}", kept(&lake).await) };
    assert_eq!(
        (finding.symptom.kind, &*finding.symptom.functions[0]),
        (FindingKind::Creep, "scan")
    );
    assert!((finding.symptom.growth.change - 0.4).abs() < 0.02, "{finding:#?}");
}

#[tokio::test]
async fn evidence_outlives_the_retention_within_a_budget_of_its_own() {
    let lake = new_lake();
    lake.set(r#"{"retention_seconds": 14400, "history_seconds": 0, "budget_bytes": 10000000}"#)
        .await;
    let mut watchers = [watcher(&lake)];
    let deployed = |service: &str| {
        [
            healthy(&format!("service={service} version=1"), 0..60),
            slow(&format!("service={service} version=2"), 60..120),
        ]
        .concat()
    };
    let bulk = bulky_text("bulk", 600).replace('\n', ", ");
    let records = [
        deployed("small"),
        deployed("large"),
        vec![cpu("service=large version=1 instance=z", 0, &bulk).record()],
    ];
    for record in
        records.concat().chunk_by(|a, b| a.header.origin.service == b.header.origin.service)
    {
        lake.set_clock(7200);
        lake.add(record.to_vec()).await;
    }
    lake.maintain_at(9000).await;
    watchers[0].step(Duration::MAX).await.unwrap();
    assert_eq!(kept(&lake).await.len(), 2);

    let stored = async || lake.sql("SELECT service, count(*) FROM profiles GROUP BY 1").await;
    lake.maintain_at(40_000).await;
    assert_eq!(stored().await, "small|480");
    // A day without profiles resolves it, and a week later its evidence goes.
    for (day, expected) in [(2, "small|480"), (10, "")] {
        lake.maintain_at(day * DAY * 60).await;
        watchers[0].step(Duration::MAX).await.unwrap();
        lake.maintain_at(day * DAY * 60 + 60).await;
        assert_eq!(stored().await, expected);
    }
}
