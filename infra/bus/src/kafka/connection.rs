//! The client's settings that follow from the flags.

use crate::KafkaArgs;
use flamelake_model::feature;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

/// With other values of these, profiles would be lost or counted twice.
const FIXED: [&str; 8] = [
    "acks",
    "request.required.acks",
    "enable.idempotence",
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "allow.auto.create.topics",
];

/// Sets those that `--kafka-option` has not.
pub fn set_defaults(config: &mut ClientConfig, defaults: &[(&str, &str)]) {
    for (name, value) in defaults {
        if config.get(name).is_none() {
            config.set(*name, *value);
        }
    }
}

/// A value may be a password, so no error repeats it.
fn set_option(config: &mut ClientConfig, option: &str) -> Result<(), String> {
    let (name, value) = option.split_once('=').ok_or("write --kafka-option as NAME=VALUE")?;
    let name = name.trim();
    if FIXED.contains(&name.trim_start_matches("topic.")) {
        return Err(format!(
            "--kafka-option cannot change {name}, which keeps profiles from being lost"
        ));
    }
    match config.set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, why, ..)) => Err(format!("--kafka-option {name}: {why}")),
        Err(_) => Err(format!("--kafka-option {name} cannot be used")),
    }
}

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
    for option in &args.kafka_option {
        set_option(&mut config, option.reveal())?;
    }
    // The OpenSSL that is built in looks for CAs only where it would have been installed.
    let has_own_cas =
        ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
    if cfg!(feature = "kafka-tls") && !has_own_cas && config.get("ssl.ca.pem").is_none() {
        set_defaults(&mut config, &[("ssl.ca.location", "probe")]);
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(option: &str) -> Result<ClientConfig, String> {
        settings(
            &KafkaArgs { kafka_option: vec![option.parse().unwrap()], ..KafkaArgs::default() },
            "h:1",
        )
    }

    #[test]
    fn an_option_reaches_the_client_unless_it_is_wrong_or_unsafe() {
        let mut config = with("group.id=a=b").unwrap();
        set_defaults(&mut config, &[("group.id", "ours")]);
        assert_eq!(config.get("group.id"), Some("a=b"));
        for (option, cause) in
            [("acks=1", "lost"), ("no.such=secret", "No such"), ("secret", "NAME=VALUE")]
        {
            let refusal = with(option).unwrap_err();
            assert!(refusal.contains(cause) && !refusal.contains("secret"), "{refusal}");
        }
    }
}
