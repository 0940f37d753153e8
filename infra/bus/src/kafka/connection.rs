//! The client's settings that follow from the flags.

use crate::KafkaArgs;
use flamelake_model::feature;
use rdkafka::ClientConfig;

/// How to reach the brokers. The error is for a person.
pub fn settings(args: &KafkaArgs, brokers: &str) -> Result<ClientConfig, String> {
    let mut config = ClientConfig::new();
    let files = [
        ("ssl.ca.location", &args.kafka_ca),
        ("ssl.certificate.location", &args.kafka_cert),
        ("ssl.key.location", &args.kafka_key),
    ];
    let mut is_tls = args.kafka_tls;
    for (setting, path) in
        files.into_iter().filter_map(|(setting, path)| Some((setting, path.as_ref()?)))
    {
        std::fs::File::open(path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        config.set(setting, path.to_string_lossy());
        is_tls = true;
    }
    if args.kafka_cert.is_some() != args.kafka_key.is_some() {
        return Err("--kafka-cert and --kafka-key go together".to_owned());
    }
    let protocol = match (&args.kafka_user, &args.kafka_password) {
        (Some(user), Some(password)) => {
            let mechanism = args.kafka_mechanism.as_deref().unwrap_or("SCRAM-SHA-512");
            config.set("sasl.mechanism", mechanism.to_uppercase());
            config.set("sasl.username", user).set("sasl.password", password.reveal());
            if is_tls { "sasl_ssl" } else { "sasl_plaintext" }
        }
        (None, None) if is_tls => "ssl",
        (None, None) => "plaintext",
        _ => return Err("--kafka-user and --kafka-password go together".to_owned()),
    };
    if protocol != "plaintext" && !cfg!(feature = "kafka-tls") {
        return Err(feature::absent("TLS or a login for Kafka", "kafka-tls"));
    }
    config.set("bootstrap.servers", brokers).set("security.protocol", protocol);
    Ok(config)
}
