//! Kafka's flags, and the client settings that follow from them.

use std::path::PathBuf;

use flamelake_schemas::Secret;
use flamelake_schemas::address::http_url;
use rdkafka::ClientConfig;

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
}

fn brokers(text: &str) -> Result<String, String> {
    for broker in text.split([',', ' ']).filter(|broker| !broker.is_empty()) {
        // Kafka's own tools write PLAINTEXT://HOST:PORT.
        http_url(broker.rsplit("://").next().unwrap_or(broker), "http")
            .map_err(|_| format!("for {broker}, write HOST:PORT, such as 127.0.0.1:9092"))?;
    }
    Ok(text.to_owned())
}

impl KafkaArgs {
    /// How to reach the brokers. The error is for a person.
    pub(crate) fn connection(&self, brokers: &str) -> Result<ClientConfig, String> {
        let mut config = ClientConfig::new();
        let files = [
            ("ssl.ca.location", &self.kafka_ca),
            ("ssl.certificate.location", &self.kafka_cert),
            ("ssl.key.location", &self.kafka_key),
        ];
        let mut is_tls = self.kafka_tls;
        for (setting, path) in
            files.into_iter().filter_map(|(setting, path)| Some((setting, path.as_ref()?)))
        {
            std::fs::File::open(path)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            config.set(setting, path.to_string_lossy());
            is_tls = true;
        }
        if self.kafka_cert.is_some() != self.kafka_key.is_some() {
            return Err("--kafka-cert and --kafka-key go together".to_owned());
        }
        let protocol = match (&self.kafka_user, &self.kafka_password) {
            (Some(user), Some(password)) => {
                let mechanism = self.kafka_mechanism.as_deref().unwrap_or("SCRAM-SHA-512");
                config.set("sasl.mechanism", mechanism.to_uppercase());
                config.set("sasl.username", user).set("sasl.password", password.reveal());
                if is_tls { "sasl_ssl" } else { "sasl_plaintext" }
            }
            (None, None) if is_tls => "ssl",
            (None, None) => "plaintext",
            _ => return Err("--kafka-user and --kafka-password go together".to_owned()),
        };
        config.set("bootstrap.servers", brokers).set("security.protocol", protocol);
        Ok(config)
    }
}
