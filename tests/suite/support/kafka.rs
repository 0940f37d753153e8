//! A real Apache Kafka broker, on loopback.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use flamelake_bus::{Kafka, KafkaArgs};
use flamelake_model::checkpoint::{Offset, Partition};
use tempfile::TempDir;

use super::clients::jars;
use super::process::{Process, succeed};

static JARS: LazyLock<PathBuf> = LazyLock::new(|| jars("kafka/pom.xml"));

pub struct Broker {
    pub address: String,
    /// If it has a login: wants TLS, a client certificate, and the password by any mechanism.
    pub secure_address: String,
    process: Option<Process>,
    folder: TempDir,
}

fn java(folder: &TempDir, class: &str) -> Command {
    let mut command = Command::new("java");
    command.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-Dlog4j2.level=INFO", "-cp"]);
    command.arg(JARS.join("*")).arg(class).current_dir(folder);
    command
}

impl Broker {
    pub fn start() -> Self {
        Self::with_login(None)
    }

    /// `keys` is the folder of [`super::served::certificates`].
    pub fn start_with_login(keys: &Path, user: &str, password: &str) -> Self {
        Self::with_login(Some((keys, user, password)))
    }

    fn with_login(login: Option<(&Path, &str, &str)>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let sockets = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, secure_address, controller] =
            sockets.each_ref().map(|socket| socket.local_addr().unwrap().to_string());
        let secure = login.as_ref().map(|(keys, user, password)| {
            const OWN: &str = "listener.name.sasl_ssl";
            const MODULES: &str = "org.apache.kafka.common.security";
            format!(
                ",SASL_SSL://{secure_address}\nsasl.enabled.mechanisms=SCRAM-SHA-512,SCRAM-SHA-256,PLAIN\n\
                 listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL\n\
                 {OWN}.scram-sha-512.sasl.jaas.config={MODULES}.scram.ScramLoginModule required;\n\
                 {OWN}.scram-sha-256.sasl.jaas.config={MODULES}.scram.ScramLoginModule required;\n\
                 {OWN}.plain.sasl.jaas.config={MODULES}.plain.PlainLoginModule required \
                 user_{user}=\"{password}\";\n{OWN}.ssl.client.auth=required\n\
                 ssl.truststore.type=PEM\nssl.truststore.location={}\n\
                 ssl.keystore.type=PEM\nssl.keystore.location={}",
                keys.join("ca.crt").display(),
                keys.join("node.keystore").display(),
            )
        });
        let secure = secure.unwrap_or_default();
        let settings = format!(
            "process.roles=broker,controller\nnode.id=1\nlog.dirs=data\n\
             listeners=PLAINTEXT://{address},CONTROLLER://{controller}{secure}\n\
             controller.listener.names=CONTROLLER\ncontroller.quorum.voters=1@{controller}\n\
             offsets.topic.replication.factor=1\noffsets.topic.num.partitions=1\n\
             transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\n\
             group.initial.rebalance.delay.ms=0\n"
        );
        std::fs::write(folder.path().join("server.properties"), settings).unwrap();
        let format = ["format", "-c", "server.properties", "-t", "ZmxhbWVsYWtlLXRlc3RzMQ"];
        let users = login.iter().flat_map(|(_, user, password)| {
            [256, 512].map(|bits| {
                format!("--add-scram=SCRAM-SHA-{bits}=[name={user},password={password}]")
            })
        });
        succeed(java(&folder, "kafka.tools.StorageTool").args(format).args(users));
        drop(sockets);
        let mut broker = Self { address, secure_address, process: None, folder };
        broker.revive();
        broker
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn revive(&mut self) {
        let process = Process::start(java(&self.folder, "kafka.Kafka").arg("server.properties"));
        self.process.insert(process).wait_for("Kafka Server started");
    }

    /// For its next start.
    pub fn configure(&self, setting: &str) {
        let path = self.folder.path().join("server.properties");
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap() + setting + "\n").unwrap();
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Drops what is below these offsets, as retention would.
    pub fn expire(&self, topic: &str, offsets: impl IntoIterator<Item = (Partition, Offset)>) {
        let one = |(partition, Offset(offset))| serde_json::json!({ "topic": topic, "partition": partition, "offset": offset });
        let request = serde_json::json!({ "version": 1, "partitions": Vec::from_iter(offsets.into_iter().map(one)) });
        std::fs::write(self.folder.path().join("offsets.json"), request.to_string()).unwrap();
        self.tool("DeleteRecordsCommand", &["--offset-json-file", "offsets.json"]);
    }

    pub fn bus(&self, topic: &str, spread: &[&str]) -> Kafka {
        let spread = spread.iter().map(|service| service.to_string()).collect();
        Kafka::from_args(&KafkaArgs {
            brokers: Some(self.address.clone()),
            topic: topic.into(),
            spread,
            ..KafkaArgs::default()
        })
        .unwrap()
        .unwrap()
    }

    /// Runs one of Kafka's own command-line tools against this broker.
    pub fn tool(&self, class: &str, args: &[&str]) -> String {
        let mut command = java(&self.folder, &format!("org.apache.kafka.tools.{class}"));
        succeed(command.args(["--bootstrap-server", &self.address]).args(args)).stdout
    }
}
