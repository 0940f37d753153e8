//! Runs the real binaries.

use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::NamedTempFile;

use super::{cache_path, eventually, source_path};

/// One of this workspace's binaries, free of the caller's settings.
pub fn binary(name: &str, args: &[&str]) -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_planted-rust")).with_file_name(name);
    assert!(path.exists(), "{name} is not built; run the tests with tests/run");
    let mut command = Command::new(path);
    command.env_clear().args(args);
    command
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Output {
    let program = command.get_program().to_owned();
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {program:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// Sends its output to a pipe that is closed, as after `2>&1 | head`.
fn unread(command: &mut Command) -> &mut Command {
    let (_, closed) = std::io::pipe().unwrap();
    command.stdout(closed.try_clone().unwrap()).stderr(closed)
}

pub fn status_unread(command: &mut Command) -> Option<i32> {
    unread(command).status().unwrap().code()
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = run(command);
    assert_eq!(output.code, Some(0), "{command:?}\n{}{}", output.stdout, output.stderr);
    output
}

/// The command line, aimed at one server or store.
pub struct Cli([String; 2]);

impl Cli {
    pub fn server(url: &str) -> Self {
        Self(["--server".into(), url.into()])
    }

    pub fn store(folder: &Path) -> Self {
        Self(["--store".into(), folder.to_str().unwrap().into()])
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = binary("flamelake", args);
        command.args(&self.0);
        command
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> Output {
        succeed(&mut self.command(args))
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[args, &["--format", "json"]].concat()).stdout).unwrap()
    }

    /// Standard error of a command that must fail.
    #[track_caller]
    pub fn refused(&self, args: &[&str]) -> String {
        let output = run(&mut self.command(args));
        assert_eq!(output.code, Some(1), "{args:?}\n{}{}", output.stdout, output.stderr);
        output.stderr
    }

    /// A line per row, without the header.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.ok(&["sql", sql, "--format", "csv"])
            .stdout
            .lines()
            .skip(1)
            .map(str::to_owned)
            .collect()
    }

    /// The one number that a statement gives.
    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.json(&["sql", sql])[0]
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap()
            .as_i64()
            .unwrap_or(0)
    }
}

/// Killed when dropped. If the test is failing, its log is shown.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(log.path()).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(file()).stderr(file()).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")),
            log,
        }
    }

    pub fn start_unread(command: &mut Command) -> Self {
        Self { child: unread(command).spawn().unwrap(), log: NamedTempFile::new().unwrap() }
    }

    /// A role of `flamelake`, on a free port.
    pub fn role(args: &[&str]) -> Self {
        Self::start(binary("flamelake", args).args(["--listen", "127.0.0.1:0"]))
    }

    pub fn go_program() -> Self {
        Self::start(&mut go_binary("planted"))
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// The rest of the first whole line in the log that holds `text`.
    pub fn wait_for(&mut self, text: &str) -> String {
        eventually(text, || {
            let ended = self.child.try_wait().unwrap();
            let found = self
                .log()
                .split_once(text)
                .and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            assert!(found.is_some() || ended.is_none(), "the process ended before saying {text:?}");
            found
        })
    }

    pub fn url(&mut self) -> String {
        format!("http://127.0.0.1:{}", self.wait_for("http://127.0.0.1:"))
    }

    /// Where it listens, with or without TLS.
    pub fn address(&mut self) -> String {
        self.wait_for("listening on ").split_once("://").unwrap().1.to_owned()
    }

    pub fn start_regression(&mut self) {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
    }

    pub fn close_input(&mut self) {
        self.child.stdin.take();
    }

    pub fn signal(&self, name: &str) {
        succeed(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]));
    }

    /// `false` while it runs.
    pub fn has_succeeded(&mut self) -> bool {
        let ended = self.child.try_wait().unwrap();
        ended.inspect(|status| assert!(status.success())).is_some()
    }

    pub fn peak_megabytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process to end", || self.child.try_wait().unwrap())
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- a process's log ends:\n{}",
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}

/// One of the programs in `programs/go`.
pub fn go_binary(name: &str) -> Command {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = cache_path("go/");
        succeed(
            go().args(["build", "-o"])
                .arg(&folder)
                .arg("./...")
                .current_dir(source_path("programs/go")),
        );
        folder
    });
    Command::new(BUILT.join(name))
}

pub fn tikv_binary() -> Command {
    let path = cache_path("tikv/debug/tikv-stand-in");
    assert!(path.exists(), "the TiKV stand-in is not built; run the tests with tests/run");
    Command::new(path)
}

/// An address on which nothing listens.
pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

pub fn go() -> Command {
    let mut command = Command::new("go");
    command.env("GOTOOLCHAIN", "local").env("GOFLAGS", "-buildvcs=false");
    // pprof keeps a copy of what it fetches.
    command.env("PPROF_TMPDIR", cache_path("pprof"));
    command
}

/// The status and the text of a reply.
pub fn post(url: &str, body: impl Into<reqwest::blocking::Body>) -> (u16, String) {
    let reply = http().post(url).body(body).send().unwrap();
    (reply.status().as_u16(), reply.text().unwrap())
}

pub fn is_ready(url: &str) -> bool {
    http().get(format!("{url}/ready")).send().unwrap().status().is_success()
}

pub fn http() -> reqwest::blocking::Client {
    reqwest::blocking::Client::builder().no_proxy().timeout(super::PATIENCE).build().unwrap()
}

/// The CPU time of a process, and of the children that it has collected. Zero once it has gone.
pub fn kernel_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(4);
    fields.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}
