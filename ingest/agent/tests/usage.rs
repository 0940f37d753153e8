//! Mistakes on the command line. Having this file also makes `cargo test` build the binary that the
//! end-to-end suite runs.

use std::process::Command;

#[test]
fn a_mistake_names_its_remedy() {
    for (words, expected) in [
        ("--interval 5s", "give --pd ADDR, --target SERVICE=URL"),
        ("--pd 127.0.0.1:1 --cluster-cert c.pem", "go together"),
        ("--pd 127.0.0.1:1 --cluster-ca no.crt", "cannot read no.crt"),
        ("--pd 127.0.0.1:1 --cluster-ca Cargo.toml", "holds no PEM certificate"),
        ("--pd a=127.0.0.1:1 --pd b=127.0.0.1:2 --ngm-register h:1", "write CLUSTER=ADDR"),
        ("--target a=127.0.0.1:1", "give --kafka BROKERS or --receiver URL"),
        ("--target a=127.0.0.1:1 --interval 5s --duration 6s", "must not be longer"),
        ("--target a=127.0.0.1:1 --label __x=1", "reserved"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flamelake-agent"));
        let output = command.env_clear().args(words.split(' ')).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(expected), "{words}: {message}");
    }
}
