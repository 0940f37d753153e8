//! `--memory` bounds all queries together.

use crate::support::lake::cpu;
use crate::support::ledger::Ledger;
use crate::support::process::{Cli, Process, http};
use crate::support::served::lake_in;
use crate::support::{Dice, assert_has};

/// Hours of profiles with no stack in common.
fn bushy_store() -> tempfile::TempDir {
    let (folder, mut dice) = (tempfile::tempdir().unwrap(), Dice(3));
    let mut profile = |second: i64| {
        let mut stack =
            || Vec::from_iter((0..20).map(|_| format!("function_{}:1", dice.below(50)))).join(";");
        let stacks = Vec::from_iter((0..2000).map(|_| stack() + " 1")).join(", ");
        let mut record = cpu("service=bushy", second, &stacks).record();
        record.header.source = flamelake_model::Source::Import;
        record
    };
    let records = Vec::from_iter((0..20).map(|hour| profile(hour * 3600)));
    tokio::runtime::Runtime::new().unwrap().block_on(lake_in(&folder).add(records));
    folder
}

#[test]
fn sixteen_large_queries_at_once_wait_or_are_refused_and_the_server_goes_on_ingesting() {
    let store = bushy_store();
    let mut server =
        Process::role(&["serve", "--memory", "128MiB", "--store", store.path().to_str().unwrap()]);
    let (url, ledger) = (server.url(), Ledger::new(&server.address()));
    let ask = |route: &str| {
        let reply =
            http().get(format!("{url}/api/v1/{route}&select=service%3Dbushy")).send().unwrap();
        (reply.status().as_u16(), reply.text().unwrap())
    };
    let routes = [
        "flamegraph?invert=true",
        "flamegraph?by=line",
        "top?hide=function_1",
        "flamegraph?format=pprof",
    ];
    assert_eq!(ask("top?to=2026-01-01T00:30:00Z").0, 200);
    let idle = server.peak_megabytes();
    let replies: Vec<_> = std::thread::scope(|scope| {
        let asking = Vec::from_iter(
            routes.repeat(4).into_iter().map(|route| scope.spawn(move || ask(route))),
        );
        ledger.push(10);
        asking.into_iter().map(|one| one.join().unwrap()).collect()
    });
    for (status, text) in replies.iter().filter(|(status, _)| *status != 200) {
        assert_eq!(*status, 413, "{text}");
        assert_has(text, "raise --memory");
    }
    let answered = replies.iter().filter(|(status, _)| *status == 200).count();
    println!("{answered} were answered; {idle} MB grew to {} MB", server.peak_megabytes());
    assert!((4..16).contains(&answered), "{answered}");
    assert!(
        server.peak_megabytes() < idle + 128 * 3 / 2,
        "from {idle} to {} MB",
        server.peak_megabytes()
    );
    ledger.wait_until_exact(&Cli::store(store.path()));
}
