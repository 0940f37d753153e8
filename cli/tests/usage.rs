//! Mistakes on the command line. Having this file also makes `cargo test` build the binary that the
//! end-to-end suite runs.

use std::process::Command;

#[test]
fn a_mistake_names_its_remedy() {
    for (words, code, expected) in [
        ("serve --target localhost:6060", 2, "write SERVICE=URL"),
        ("serve --interval 1.5s", 2, "not a whole number of seconds"),
        ("serve --pd pd-1", 2, "such as pd-1:2379"),
        ("settings --retention 3", 2, "write it with a unit"),
        ("settings --budget lots", 2, "such as 500MB"),
        ("capture --instance a delete last", 1, "--instance does not go before delete"),
        ("serve --pd 127.0.0.1:1 --ngm-register 127.0.0.1:2", 1, "needs --ngm-listen"),
        ("query --listen 4040", 2, "write HOST:PORT"),
        ("status --store ftp://x/y", 2, "a folder or an s3://"),
        ("top --store a --server b:1", 1, "not both"),
        ("top --store no/such/folder", 1, "there is no store at no/such/folder"),
        ("ingester --once --store s3://bucket", 1, "needs --kafka, or --data-dir"),
        ("import x --label zone", 1, "write NAME=VALUE"),
        ("status --config no.toml", 1, "cannot use no.toml"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flamelake"));
        let output = command.env_clear().args(words.split(' ')).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(code) && message.contains(expected),
            "{words}: {message}"
        );
    }
}
