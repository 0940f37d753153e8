//! Kafka's flags. A build without Kafka has them too, to say how to get it.

use std::path::PathBuf;

use flamelake_model::Secret;
use flamelake_model::address::http_url;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Kafka")]
pub struct KafkaArgs {
    /// Kafka's brokers, as HOST:PORT[,HOST:PORT]
    #[arg(long = "kafka", value_name = "BROKERS", value_parser = brokers)]
    pub brokers: Option<String>,
    /// The topic, which is created if it is missing
    #[arg(long = "kafka-topic", value_name = "NAME", default_value = "flamelake-profiles")]
    pub topic: String,
    /// The partitions of a topic that is created, and so the most ingesters that can share it [default: 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub kafka_partitions: Option<u16>,
    /// Spread this service over partitions by instance, when one is too few (repeatable)
    #[arg(long = "kafka-spread", value_name = "SERVICE")]
    pub spread: Vec<String>,
    /// Speak TLS to the brokers, and check them against the system's CAs
    #[arg(long)]
    pub kafka_tls: bool,
    /// Speak TLS, and check them against this CA
    #[arg(long, value_name = "PEM")]
    pub kafka_ca: Option<PathBuf>,
    /// Speak TLS, and show them this certificate
    #[arg(long, value_name = "PEM")]
    pub kafka_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "PEM")]
    pub kafka_key: Option<PathBuf>,
    /// Log in as this user
    #[arg(long, value_name = "NAME")]
    pub kafka_user: Option<String>,
    /// That user's password; safer as a variable
    #[arg(long, value_name = "PASSWORD")]
    pub kafka_password: Option<Secret>,
    /// How to log in [default: SCRAM-SHA-512]
    #[arg(long, value_name = "NAME", value_parser = ["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"], ignore_case = true)]
    pub kafka_mechanism: Option<String>,
    /// Any setting of librdkafka's, such as group.id=profiles (repeatable)
    #[arg(long, value_name = "NAME=VALUE")]
    pub kafka_option: Vec<Secret>,
}

fn brokers(text: &str) -> Result<String, String> {
    for broker in text.split([',', ' ']).filter(|broker| !broker.is_empty()) {
        // Kafka's own tools write PLAINTEXT://HOST:PORT.
        http_url(broker.rsplit("://").next().unwrap_or(broker), "http")
            .map_err(|_| format!("for {broker}, write HOST:PORT, such as 127.0.0.1:9092"))?;
    }
    Ok(text.to_owned())
}
