//! A query server with every port open, over a store that a test fills.

use flamelake_model::Kind;
use flamelake_store::{Location, Objects};
use tempfile::TempDir;

use super::lake::{Lake, Sketch, cpu};
use super::process::{Cli, Process, go_binary, succeed};

pub struct Served {
    pub url: String,
    pub postgres_port: String,
    pub flight: String,
    pub cli: Cli,
    pub process: Process,
    _folder: TempDir,
}

pub fn lake_in(folder: &TempDir) -> Lake {
    Lake::on(Objects::open(&Location::Folder(folder.path().to_owned())).unwrap())
}

/// `second` is when the first profile starts.
pub fn usual_profiles(second: i64) -> Vec<Sketch> {
    let gauge = |labels, after, stacks| {
        Sketch::new("inuse_space", Kind::Gauge, labels, second + after, stacks)
    };
    vec![
        cpu(
            "instance=a zone=eu k8s.ns=shop",
            second,
            "main;parse@p.go:7 30 thread=x span_id=00000000000000a1 trace_id=000000000000000000000000000000f1, main 10",
        ),
        cpu("instance=b zone=us", second + 60, "main;parse@p.go:7 5, main;a,\"b\\{c} 2 thread=y"),
        cpu("instance=a zone=eu k8s.ns=shop", second + 120, "main;parse@p.go:7 30, main;gc 50"),
        gauge("instance=a zone=eu k8s.ns=shop", 0, "main;cache 100"),
        gauge("instance=a zone=eu k8s.ns=shop", 30, "main;cache 100"),
        gauge("instance=b zone=us", 0, "main;cache 100"),
        cpu("service=db instance=c", second, "serve 7"),
    ]
}

/// `ca.crt`, and `node.crt` with `node.pem` for 127.0.0.1.
pub fn certificates() -> (TempDir, [String; 3]) {
    let folder = tempfile::tempdir().unwrap();
    succeed(go_binary("certs").current_dir(&folder));
    let paths = ["ca.crt", "node.crt", "node.pem"]
        .map(|name| folder.path().join(name).display().to_string());
    (folder, paths)
}

impl Served {
    pub fn start(profiles: Vec<Sketch>, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let fill = async { lake_in(&folder).add(profiles.iter().map(Sketch::record)).await };
        tokio::runtime::Runtime::new().unwrap().block_on(fill);
        let store = folder.path().to_str().unwrap();
        let own = ["query", "--store", store, "--postgres-listen", ":0", "--flight-listen", ":0"];
        let mut process = Process::role(&[&own, flags].concat());
        let url = process.wait_for("listening on ");
        Self {
            postgres_port: process.wait_for("Postgres is at 127.0.0.1:"),
            flight: process.wait_for("Flight SQL is at "),
            cli: Cli::server(&url),
            url,
            process,
            _folder: folder,
        }
    }

    pub fn postgres(&self) -> String {
        format!("host=127.0.0.1 port={} user=anyone dbname=anything", self.postgres_port)
    }
}
