//! The sampler on real programs, against `perf` and the kernel's own count.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::support::native::{build, has, share, stacks};
use crate::support::process::{Cli, Process, binary, kernel_seconds, run, succeed};
use crate::support::{assert_has, cpu_turn, eventually, now};

const NOBODY: u32 = 65534;
/// Where a thread starts: in glibc, in its loader, in Go, and in the kernel as a process is born or ends.
const ROOTS: [&str; 12] = [
    "_start",
    "clone3",
    "clone",
    "__clone",
    "_dl_start_user",
    "runtime.goexit",
    "runtime.mstart",
    "runtime.mcall",
    "runtime.morestack",
    "runtime.rt0_go",
    "entry_SYSCALL_64_after_hwframe",
    "ret_from_fork_asm",
];

type Stacks = Vec<(Vec<String>, f64)>;

fn is_root() -> bool {
    std::fs::metadata("/proc/self").unwrap().uid() == 0
}

fn number_after(text: &str, word: &str) -> f64 {
    let rest = text.split_once(word).unwrap_or_else(|| panic!("no {word:?} in {text}")).1;
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

fn record(store: &Path, command: &[&str]) -> Command {
    binary("flamelake", &[&["record", "--store", store.to_str().unwrap(), "--"], command].concat())
}

/// Without the time that no sample stands for.
fn sampled(cli: &Cli, more: &[&str]) -> Stacks {
    let mut all = stacks(cli, more);
    all.retain(|(names, _)| {
        names.len() > 1 || !names[0].contains("to sample") && names[0] != "[lost samples]"
    });
    all
}

#[track_caller]
fn check_roots(stacks: &Stacks) -> f64 {
    let is_whole = |names: &[String]| ROOTS.contains(&names[0].trim_start_matches("__GI___"));
    let whole = share(stacks, is_whole);
    assert!(
        whole >= 0.99,
        "{whole}: {:?}",
        Vec::from_iter(stacks.iter().filter(|(names, _)| !is_whole(names)).take(5))
    );
    whole
}

#[track_caller]
fn check_close(what: &str, own: f64, truth: f64, limit: f64) {
    println!("{what}: {own:.3} against {truth:.3}, {:+.2}%", (own / truth - 1.0) * 100.0);
    assert!((own / truth - 1.0).abs() <= limit, "{what}: {own} against {truth}");
}

/// `perf record --call-graph dwarf` around a command.
fn perf_record(file: &str) -> Command {
    let mut perf = Command::new("perf");
    perf.args([
        "record",
        "-q",
        "-N",
        "-e",
        "cpu-clock",
        "-F",
        "499",
        "-m",
        "2048",
        "--call-graph",
        "dwarf,16384",
        "-o",
        file,
    ]);
    perf
}

/// The function that each of perf's samples was in, with how many there are.
fn perf_leaves(file: &str) -> BTreeMap<String, f64> {
    let script = ["script", "-G", "--no-demangle", "-F", "ip,sym", "-i", file];
    let mut counts = BTreeMap::new();
    for line in succeed(Command::new("perf").args(script)).stdout.lines() {
        let symbol = line.trim().split_once(' ').unwrap().1.split('@').next().unwrap();
        let name = flamelake_model::frame::demangle(symbol.split(".isra").next().unwrap())
            .unwrap_or(symbol.to_owned());
        *counts.entry(name.trim_end_matches(".abi0").to_owned()).or_default() += 1.0;
    }
    counts
}

/// The same of ours: each sample's innermost function that was not inlined.
fn own_leaves(cli: &Cli) -> BTreeMap<String, f64> {
    let file = tempfile::Builder::new().suffix(".pb.gz").tempfile().unwrap();
    cli.ok(&["flamegraph", "--type", "cpu", "-o", file.path().to_str().unwrap()]);
    let profile =
        flamelake_formats::file::decode(&std::fs::read(&file).unwrap(), &Default::default())
            .unwrap()
            .profile;
    let mut sums = BTreeMap::new();
    for sample in profile.samples().filter(|sample| sample.stack.len() > 1) {
        let leaf = sample
            .stack
            .iter()
            .rev()
            .map(|id| &profile.frames()[*id])
            .find(|frame| !frame.inlined)
            .unwrap();
        *sums.entry(leaf.name().to_owned()).or_default() += sample.values[0] as f64;
    }
    sums
}

/// Each function over 2% in either, within `allowance` standard errors. `samples` is ours.
#[track_caller]
fn check_against_perf(cli: &Cli, samples: f64, file: &str, allowance: f64) {
    let (own, theirs) = (own_leaves(cli), perf_leaves(file));
    let [own_sum, their_sum] = [&own, &theirs].map(|all| all.values().sum::<f64>());
    // The same function may have several names in libc.
    let plain = |name: &str| {
        name.trim_start_matches("__GI_")
            .trim_start_matches('_')
            .trim_start_matches("libc_")
            .trim_end_matches(".part.0")
            .replace("cfree", "free")
            .replace("memcpy", "memmove")
    };
    let mut shares: BTreeMap<String, [f64; 2]> = BTreeMap::new();
    own.iter()
        .for_each(|(name, value)| shares.entry(plain(name)).or_default()[0] += value / own_sum);
    theirs
        .iter()
        .for_each(|(name, value)| shares.entry(plain(name)).or_default()[1] += value / their_sum);
    // Where there is no symbol, perf adds all up, and we keep each function apart.
    let has_symbol = |name: &str| !["[unknown]", "[plt]"].contains(&name) && !name.contains("+0x");
    shares.retain(|name, [own, theirs]| own.max(*theirs) > 0.02 && has_symbol(name));
    assert!(!shares.is_empty());
    for (name, [own, theirs]) in &shares {
        let mean = own.midpoint(*theirs);
        let error = (mean * (1.0 - mean) * (1.0 / samples + 1.0 / their_sum)).sqrt();
        println!(
            "  {:.1}% against perf's {:.1}% ({:+.1} errors): {:.70}",
            own * 100.0,
            theirs * 100.0,
            (own - theirs) / error,
            name
        );
        assert!(
            (own - theirs).abs() <= allowance * error,
            "{name}: {own} against {theirs}\n{shares:#?}"
        );
    }
}

/// The stripped program runs, and its debug file comes afterwards. perf watches another run.
fn check_program(how: &str, call: [&str; 2]) {
    let built = build(how);
    let (program, store) = (built.split("work"), built.folder.path().join("store"));
    let (cli, data) = (Cli::store(&store), built.path("perf.data"));
    let output = {
        let _turn = cpu_turn();
        succeed(perf_record(&data).args([&built.path("whole"), "3"]));
        succeed(&mut record(&store, &[&program, "3"]))
    };
    cli.ok(&["symbols", "upload", &built.path("apart")]);
    let total = cli.json(&["top"])["summary"]["total"].as_f64().unwrap() / 1e9;
    check_close(how, total, number_after(&output.stdout, "used "), 0.03);
    let of_build = cli.json(&["top", "--select", "__build_id__=~.+"]);
    assert_eq!(of_build["summary"]["profiles"], 1);
    let stacks = sampled(&cli, &[]);
    println!("  {:.2}% reach their root", check_roots(&stacks) * 100.0);
    let [callee, caller] = [call[1], call[0]].map(|name| share(&stacks, has(name)));
    assert!(callee > 0.02 && caller > 0.02, "{callee} {caller}");
    for (names, _) in stacks.iter().filter(|(names, _)| has(call[1])(names)) {
        assert!(has(call[0])(names), "{names:?}");
    }
    check_against_perf(&cli, number_after(&output.stderr, "Recorded "), &data, 5.0);
}

#[test]
fn c_is_sampled_as_perf_and_the_kernel_see_it() {
    check_program("gcc -no-pie", ["planted_work", "planted_handler"]);
}

#[test]
fn cpp_is_sampled_as_perf_and_the_kernel_see_it() {
    check_program(
        "g++ -fuse-ld=lld",
        ["shop::planted_work(shop::Job&, double)", "shop::Sort::run()"],
    );
}

#[test]
fn rust_is_sampled_as_perf_and_the_kernel_see_it() {
    check_program("rustc", ["start_thread", "work::planted_sort"]);
}

#[test]
fn go_is_sampled_as_perf_and_the_kernel_see_it() {
    check_program("go", ["main.plantedCaller", "main.plantedLeaf"]);
}

#[test]
fn perf_data_imports_with_perfs_own_totals_and_whole_stacks() {
    let built = build("gcc");
    let (data, cli) = (built.path("perf.data"), Cli::store(&built.folder.path().join("store")));
    {
        let _turn = cpu_turn();
        succeed(perf_record(&data).args([&built.path("whole"), "2"]));
    }
    assert_has(cli.ok(&["import", &data]).stdout, "whole");
    let report = succeed(Command::new("perf").args([
        "report",
        "--stdio",
        "-g",
        "none",
        "--no-children",
        "-i",
        &data,
    ]))
    .stdout;
    let summary = &cli.json(&["top"])["summary"];
    assert_eq!(
        summary["total"].as_f64().unwrap(),
        number_after(&report, "Event count (approx.): ")
    );
    check_close("its length", summary["rate_seconds"].as_f64().unwrap(), 2.0, 0.2);
    check_roots(&sampled(&cli, &[]));
    // These are the very same samples.
    check_against_perf(&cli, f64::INFINITY, &data, 0.3);

    let whole = std::fs::read(&data).unwrap();
    for (bytes, words) in [(&whole[..whole.len() / 2], "truncated"), (&whole[..50], "truncated")] {
        std::fs::write(&data, bytes).unwrap();
        assert_has(cli.refused(&["import", &data]), words);
    }
}

#[test]
fn record_passes_the_commands_status_on_and_counts_processes_too_brief_to_sample() {
    let (_turn, store) = (cpu_turn(), tempfile::tempdir().unwrap());
    let script = "for n in $(seq 400); do /bin/true; done; times >&2; exit 3";
    let output =
        run(record(store.path(), &["/bin/bash", "-c", script]).env("PATH", "/usr/bin:/bin"));
    assert_eq!(output.code, Some(3), "{}", output.stderr);
    let seconds = |time: &str| time.strip_prefix("0m")?.strip_suffix('s')?.parse::<f64>().ok();
    let truth: f64 = output.stderr.split_whitespace().filter_map(seconds).sum();
    let total = Cli::store(store.path()).json(&["top"])["summary"]["total"].as_f64().unwrap() / 1e9;
    check_close("400 brief processes", total, truth, 0.05);
    assert_has(
        run(&mut record(store.path(), &["/no/such/program"])).stderr,
        "cannot run /no/such/program",
    );
}

#[test]
fn code_that_node_has_compiled_is_named_from_its_map() {
    let (_turn, store) = (cpu_turn(), tempfile::tempdir().unwrap());
    let script = "function plantedHot() { let x = 1; for (let n = 0; n < 1e6; n++) x = (x * 31 + n) % 1009; return x }
        for (const end = Date.now() + 1500; Date.now() < end; ) plantedHot(); console.log(process.pid)";
    // Without its symbols, which take a debug build long to read.
    let node = store.path().join("node");
    succeed(
        Command::new("sh")
            .args(["-c", r#"strip -o "$0" "$(node -p process.execPath)""#])
            .arg(&node),
    );
    let mut command = record(
        &store.path().join("store"),
        &[node.to_str().unwrap(), "--perf-basic-prof", "--no-logfile-per-isolate", "-e", script],
    );
    let pid = succeed(command.current_dir(&store)).stdout;
    std::fs::remove_file(format!("/tmp/perf-{}.map", pid.trim())).unwrap();
    let stacks = sampled(&Cli::store(&store.path().join("store")), &[]);
    assert!(
        share(&stacks, |names| names.iter().any(|name| name.contains("plantedHot"))) > 0.7,
        "{:?}",
        &stacks[..9]
    );
}

/// A server, and an agent of its own that samples without a pause.
fn serve_with(processes: &[String], store: &Path) -> (Process, Process, Cli) {
    let pace = ["--interval", "4s", "--duration", "4s"];
    let mut server =
        Process::role(&[&["serve", "--store", store.to_str().unwrap()], &pace[..]].concat());
    let url = server.url();
    let mut agent = binary("flamelake-agent", &["--receiver", &url, "--spool-size", "0"]);
    agent.args(processes.iter().flat_map(|process| ["--process", process]));
    (server, Process::start(&mut agent), Cli::server(&url))
}

fn wait_for_profile(cli: &Cli, service: &str, condition: &str) {
    let sql = format!("SELECT count(*) FROM profiles WHERE service = '{service}' AND {condition}");
    eventually(&sql, || (cli.number(&sql) > 0).then_some(()));
}

/// Waits for the profile that covers the present.
fn seconds_so_far(cli: &Cli, service: &str) -> f64 {
    wait_for_profile(cli, service, &format!("time > '{}'", now()));
    cli.number(&format!(
        "SELECT sum(observed_total) FROM profiles WHERE service = '{service}' AND type = 'cpu'"
    )) as f64
        / 1e9
}

/// `work` is steady, and gives the kernel's count of it. The result is the agent's count.
#[track_caller]
fn check_work(cli: &Cli, service: &str, tolerance: f64, work: impl FnOnce() -> f64) -> f64 {
    let before = seconds_so_far(cli, service);
    let (from, truth, to) = (now().0, work(), now().0);
    let own = seconds_so_far(cli, service) - before;
    // On a busy machine a debug build pauses between two profiles, and sees nothing meanwhile.
    let start = "CAST(time AS BIGINT)";
    let observed = cli.number(&format!(
        "SELECT sum(greatest(0, least({start} + observed_duration, {to}) - greatest({start}, {from}))) \
         FROM profiles WHERE service = '{service}' AND type = 'cpu'"
    ));
    let share = observed as f64 / (to - from) as f64;
    assert!((0.5..1.01).contains(&share), "{share} of the time was observed");
    check_close(&format!("{service}, observed for {share:.3}"), own, truth * share, tolerance);
    own
}

#[test]
fn an_agent_follows_a_name_across_restarts_and_captures_its_waits() {
    let built = build("gcc");
    // No other process has this name.
    let name = format!("w{}", std::process::id());
    let (_turn, program) = (cpu_turn(), built.path(&name));
    std::fs::copy(&built.whole, &program).unwrap();
    let (_server, _agent, cli) =
        serve_with(&[format!("work={name}")], &built.folder.path().join("store"));
    wait_for_profile(&cli, "work", "error LIKE 'no process is named%'");

    let mut first = Process::start(Command::new(&program).args(["600", "nap"]));
    wait_for_profile(&cli, "work", "observed_total > 0");
    let capture = cli.json(&[
        "capture",
        "--kind",
        "cpu",
        "--kind",
        "off-cpu",
        "--kind",
        "heap",
        "--duration",
        "3s",
    ]);
    let states = Vec::from_iter(
        capture["tasks"].as_array().unwrap().iter().map(|task| task["state"].as_str().unwrap()),
    );
    assert_eq!(states, ["finished", "not_applicable", "finished"], "{capture:#}");
    eventually("the agent's upload", || {
        (share(&stacks(&cli, &["--type", "off_cpu"]), has("planted_nap")) > 0.0).then_some(())
    });
    let waits = stacks(&cli, &["--type", "off_cpu"]);
    let is_nap = |names: &[String]| has("planted_nap")(names) && has("do_nanosleep")(names);
    check_close(
        "a napping thread's waits",
        share(&waits, is_nap) * waits.iter().map(|(_, nanos)| nanos / 1e9).sum::<f64>(),
        3.0,
        0.1,
    );

    // The next run has a thread and a child, and starts and ends within profiles.
    first.terminate();
    let idle = Process::start(Command::new(&program).args(["600"]));
    idle.signal("STOP");
    check_work(&cli, "work", 0.05, || {
        number_after(&succeed(Command::new(&program).arg("9")).stdout, "used ")
    });
    check_roots(&sampled(&cli, &["--type", "cpu"]));
}

/// Removed when dropped, once its processes have gone.
struct Cgroup(PathBuf);

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}

#[test]
fn an_agent_samples_a_cgroup_and_nothing_outside_it() {
    assert!(is_root(), "this test makes a cgroup, and needs root");
    let (built, _turn) = (build("gcc"), cpu_turn());
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
    let root =
        mounts.lines().find(|line| line.contains(" cgroup2 ")).unwrap().split(' ').nth(1).unwrap();
    let name = format!("flamelake-test-{}", std::process::id());
    let cgroup = Cgroup(Path::new(root).join(&name));
    std::fs::create_dir(&cgroup.0).unwrap();
    let inside = |words: &[&str]| {
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo $$ >"$0/cgroup.procs"; exec "$@""#]).arg(&cgroup.0).args(words);
        command
    };
    let _idle = Process::start(&mut inside(&["cat"]));
    let (_server, _agent, cli) =
        serve_with(&[format!("work=/{name}")], &built.folder.path().join("store"));
    let _outside = Process::start(Command::new(&built.whole).arg("15"));
    check_work(&cli, "work", 0.05, || {
        number_after(&succeed(&mut inside(&[&built.path("whole"), "6"])).stdout, "used ")
    });
    eventually("the agent's upload", || {
        (share(&sampled(&cli, &[]), has("planted_large")) > 0.3).then_some(())
    });
}

/// Postgres refuses to run as root.
fn as_plain_user(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/");
    command
}

fn open_folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o777)).unwrap();
    folder
}

#[test]
fn a_plain_user_samples_their_own_program_and_is_told_what_another_needs() {
    let (built, folder) = (build("gcc"), open_folder());
    let place = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    std::fs::copy(&built.whole, place("work")).unwrap();
    // The build's folder may be closed to that user.
    succeed(
        Command::new("strip")
            .args(["-o", &place("flamelake")])
            .arg(binary("flamelake", &[]).get_program()),
    );
    let _turn = cpu_turn();
    let output = succeed(as_plain_user(place("flamelake")).args([
        "record",
        "--store",
        &place("own"),
        &place("work"),
        "2",
    ]));
    let cli = Cli::store(place("own").as_ref());
    check_close(
        "without privileges",
        cli.json(&["top"])["summary"]["total"].as_f64().unwrap() / 1e9,
        number_after(&output.stdout, "used "),
        0.03,
    );
    check_roots(&sampled(&cli, &[]));

    assert!(is_root(), "the rest of this test needs a process of another user, and so root");
    let other = Process::start(&mut Command::new("cat"));
    let target = format!("other={}", other.id());
    let flags = [
        "serve",
        "--listen",
        ":0",
        "--interval",
        "2s",
        "--store",
        &place("refused"),
        "--process",
        &target,
    ];
    assert_has(
        Process::start(as_plain_user(place("flamelake")).args(flags)).wait_for("other "),
        "CAP_SYS_PTRACE",
    );
}

#[test]
fn postgres_under_pgbench_is_sampled_as_perf_and_the_kernel_see_it() {
    let tools = std::fs::read_dir("/usr/lib/postgresql")
        .unwrap()
        .map(|one| one.unwrap().path().join("bin"));
    let tools = tools.filter(|folder| folder.join("postgres").exists()).max().unwrap();
    let (folder, _turn) = (open_folder(), cpu_turn());
    let (socket, data) = (folder.path().to_str().unwrap(), folder.path().join("data"));
    succeed(as_plain_user(tools.join("initdb")).args(["-U", "test", "--no-sync"]).arg(&data));
    let settings = ["-k", socket, "-c", "listen_addresses=", "-c", "fsync=off", "-D"];
    let mut postgres =
        Process::start(as_plain_user(tools.join("postgres")).args(settings).arg(&data));
    postgres.wait_for("ready to accept");
    let pgbench = |more: &[&str]| {
        succeed(
            Command::new(tools.join("pgbench"))
                .args(["-h", socket, "-U", "test"])
                .args(more)
                .arg("postgres"),
        )
    };
    pgbench(&["-i"]);
    let family_seconds = || {
        let children =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", postgres.id())).unwrap();
        children
            .split_whitespace()
            .map(|pid| pid.parse().unwrap())
            .chain([postgres.id()])
            .map(kernel_seconds)
            .sum::<f64>()
    };

    let (_server, _agent, cli) =
        serve_with(&[format!("db={}", postgres.id())], &folder.path().join("store"));
    let (data, pid) = (format!("{socket}/perf.data"), postgres.id().to_string());
    let own = check_work(&cli, "db", 0.03, || {
        let before = family_seconds();
        pgbench(&["-c", "2", "-T", "12"]);
        family_seconds() - before
    });
    let samples = own * 99.0;

    let mut perf = Process::start(perf_record(&data).args(["-p", &pid]));
    std::thread::sleep(Duration::from_secs(1));
    pgbench(&["-c", "2", "-T", "5"]);
    perf.signal("INT");
    perf.wait();
    eventually("the agent's upload", || {
        (share(&sampled(&cli, &[]), has("PostgresMain")) > 0.9).then_some(())
    });
    let stacks = sampled(&cli, &[]);
    // Debian's build is stripped, so its own `_start` may have no name.
    println!(
        "  {:.2}% reach their root",
        100.0 * share(&stacks, |names| !has("[unknown callers]")(names))
    );
    assert!(
        share(&stacks, |names| names
            .get(1)
            .is_some_and(|name| name.starts_with("__libc_start_main")))
            > 0.99
    );
    check_against_perf(&cli, samples, &data, 5.0);
    postgres.terminate();
}
