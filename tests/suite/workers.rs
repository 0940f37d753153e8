//! Queries spread over real worker processes.

use flamelake_model::Kind;
use tempfile::TempDir;

use crate::support::lake::{Sketch, cpu};
use crate::support::process::{Cli, Process, binary, http};
use crate::support::served::{certificates, lake_in};
use crate::support::{Dice, assert_has};

const TOKEN: &str = "the-workers-own-token";

fn store() -> TempDir {
    let (folder, mut dice, mut sketches) = (tempfile::tempdir().unwrap(), Dice(7), Vec::new());
    for second in (0..9 * 3600).step_by(1200) {
        for instance in ["instance=a zone=eu", "instance=b zone=us"] {
            let mut stack = || {
                format!(
                    "main;f{}@a.go:{};g{} {} thread=t{}",
                    dice.below(9),
                    dice.below(3),
                    dice.below(40),
                    1 + dice.below(99),
                    dice.below(3)
                )
            };
            let stacks = (0..30).map(|_| stack()).collect::<Vec<_>>().join(", ");
            sketches.extend([
                cpu(instance, second, &stacks),
                Sketch::new("inuse_space", Kind::Gauge, instance, second, &stacks),
            ]);
        }
    }
    tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(lake_in(&folder).add(sketches.iter().map(Sketch::record)));
    folder
}

fn start(
    role: &str,
    store: &TempDir,
    token: &str,
    flags: &[&str],
    trust: &str,
) -> (Process, String) {
    let mut command = binary("flamelake", &[role, "--listen", ":0", "--worker-token", token]);
    let mut process = Process::start(
        command.args(flags).arg("--store").arg(store.path()).env("SSL_CERT_FILE", trust),
    );
    let url = process.wait_for("listening on ");
    (process, url)
}

fn coordinator(
    store: &TempDir,
    workers: &[(Process, String)],
    token: &str,
    above: &str,
    trust: &str,
) -> (Process, Cli) {
    let flags: Vec<&str> = workers
        .iter()
        .flat_map(|(_, url)| ["--worker", url])
        .chain(["--spread-above", above])
        .collect();
    let (mut process, url) = start("query", store, token, &flags, trust);
    workers.iter().for_each(|(_, url)| drop(process.wait_for(&format!("the worker {url} is"))));
    (process, Cli::server(&url))
}

fn blocks_read((_, url): &(Process, String)) -> u32 {
    let metrics =
        http().get(format!("{url}/metrics")).bearer_auth(TOKEN).send().unwrap().text().unwrap();
    metrics
        .lines()
        .find_map(|line| line.strip_prefix("flamelake_worker_blocks_total ")?.parse().ok())
        .unwrap()
}

const SUM: [&str; 4] = [
    "sql",
    "SELECT function, sum(value) FROM samples WHERE type = 'cpu' GROUP BY 1 ORDER BY 1",
    "--format",
    "csv",
];

#[test]
fn three_workers_each_read_a_share_and_give_one_processes_answers() {
    let store = store();
    let workers = [(); 3].map(|()| start("worker", &store, TOKEN, &[], ""));
    let ((_query, spread), alone) =
        (coordinator(&store, &workers, TOKEN, "0", ""), Cli::store(store.path()));
    let sql = |text| vec!["sql", text, "--format", "csv"];
    let tree = |more: &[&'static str]| [&["flamegraph", "--format", "json"], more].concat();
    for (args, is_spread) in [
        (SUM.to_vec(), true),
        (sql("SELECT count(*), max(time) FROM samples"), true),
        // What could run away stays where it can be killed.
        (sql("SELECT length(string_agg(function, '')) FROM samples"), false),
        (sql("SELECT max(length(function || instance)) FROM samples"), false),
        (sql("SELECT DISTINCT max(value) OVER (PARTITION BY type) FROM samples ORDER BY 1"), false),
        (
            sql(
                "SELECT labels['zone'], stack, sample_labels, sum(value) FROM samples WHERE type = 'cpu' AND sample_labels['thread'] > 't0' AND array_has(stack, 'f1') GROUP BY 1, 2, 3 ORDER BY 4, 1, 2, sample_labels['thread']",
            ),
            true,
        ),
        (
            sql(
                "SELECT time, instance, type, value, left(function, 5) FROM samples ORDER BY value DESC, 1, 2, 3, 5 LIMIT 7",
            ),
            true,
        ),
        (
            sql(
                "SELECT p.instance, sum(value) FROM samples s JOIN profiles p USING (profile_id) WHERE s.type = 'cpu' AND value > (SELECT avg(value) FROM samples) GROUP BY 1 ORDER BY 1",
            ),
            true,
        ),
        (
            sql(
                "SELECT * FROM top('cpu', 'thread=t1') JOIN (SELECT 'g1' AS function) f USING (function)",
            ),
            true,
        ),
        (
            sql(
                "WITH RECURSIVE r AS (SELECT count(*) AS n FROM samples UNION ALL SELECT n / 10 FROM r WHERE n > 0) SELECT * FROM r ORDER BY 1",
            ),
            false,
        ),
        (tree(&[]), true),
        (tree(&["--type", "inuse_space", "--focus", "f[12]"]), true),
        (tree(&["--by", "line", "--hide", "^g1", "--max-nodes", "40"]), true),
        (
            vec!["diff", "--select", "thread=t1", "--base-select", "thread=t2", "--format", "json"],
            true,
        ),
    ] {
        let before = workers.each_ref().map(blocks_read);
        assert_eq!(spread.ok(&args).stdout, alone.ok(&args).stdout, "{args:?}");
        let shares = [0, 1, 2].map(|at| blocks_read(&workers[at]) > before[at]);
        assert_eq!(shares, [is_spread; 3], "{args:?}");
    }
    assert_has(
        spread.refused(&["sql", "SELECT sum(100 / (value - 5)) FROM samples"]),
        "Divide by zero",
    );
    assert_has(
        spread.refused(&["sql", "SELECT function, sum(value) FROM samples GROUP BY 1"]),
        "error: this sum adds",
    );

    let ((_query, small), before) =
        (coordinator(&store, &workers, TOKEN, "100000", ""), workers.each_ref().map(blocks_read));
    assert_eq!(small.ok(&SUM).stdout, alone.ok(&SUM).stdout);
    assert_eq!(workers.each_ref().map(blocks_read), before, "a small query stays where it is");

    let damaged = crate::support::files_under(store.path())
        .into_iter()
        .find(|path| path.contains("samples"))
        .unwrap();
    std::fs::write(store.path().join(&damaged), "PAR1").unwrap();
    assert_has(spread.refused(&SUM), &format!("{damaged} is damaged"));
}

#[test]
fn a_worker_that_dies_or_freezes_during_a_query_never_makes_its_answer_smaller() {
    let store = store();
    let mut workers = Vec::from([(); 4].map(|()| start("worker", &store, TOKEN, &[], "")));
    let ((mut query, spread), alone) =
        (coordinator(&store, &workers, TOKEN, "0", ""), Cli::store(store.path()));
    let by_line = ["flamegraph", "--by", "line", "--format", "folded"];
    for (args, is_killed) in [(&SUM[..], true), (&by_line, true), (&SUM, false)] {
        let (victim, url) = workers.pop().unwrap();
        let before = blocks_read(&workers[0]);
        // Frozen, so that the query is sure to be waiting for it when it dies.
        victim.signal("STOP");
        std::thread::scope(|scope| {
            let asking = scope.spawn(|| spread.ok(args).stdout);
            if is_killed {
                std::thread::sleep(std::time::Duration::from_secs(1));
                victim.signal("KILL");
            }
            assert_eq!(asking.join().unwrap(), alone.ok(args).stdout);
        });
        query.wait_for(&format!("the worker {url} is left out"));
        assert!(blocks_read(&workers[0]) > before || workers.len() == 1);
    }
}

#[test]
fn workers_take_only_their_own_token_and_speak_tls() {
    let (store, (_keys, [ca, cert, key])) = (store(), certificates());
    let flags =
        ["--tls-cert", &cert, "--tls-key", &key, "--read-token", "read", "--admin-token", "admin"];
    let workers = [(); 2].map(|()| start("worker", &store, TOKEN, &flags, &ca));
    for token in ["read", "admin"] {
        assert_has(
            coordinator(&store, &workers, token, "0", &ca).0.log(),
            "is left out: a worker refuses the token",
        );
    }
    let (query, spread) = coordinator(&store, &workers, TOKEN, "0", &ca);
    assert_eq!(spread.ok(&SUM).stdout, Cli::store(store.path()).ok(&SUM).stdout);
    assert_eq!(
        (query.log().matches("is in use").count(), query.log().contains("left out")),
        (2, false)
    );
    let refusal = Cli::store(store.path()).refused(&["worker", "--listen", "0.0.0.0:0"]);
    assert_has(refusal, "a worker takes --worker-token");
}
