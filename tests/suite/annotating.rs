//! `flamelake annotate`, on git's own diffs of a real program.

use std::process::Command;

use crate::support::process::{Cli, Process, http, succeed};
use crate::support::{assert_has, cpu_turn, source_path};

#[test]
fn a_diff_gets_the_cost_of_the_functions_that_it_touches() {
    let folder = tempfile::tempdir().unwrap();
    let (cli, path) = (Cli::store(&folder.path().join("store")), |name: &str| {
        folder.path().join(name).display().to_string()
    });
    {
        let (_turn, mut program) = (cpu_turn(), Process::go_program());
        let reply = http()
            .get(format!("http://{}/debug/pprof/profile?seconds=3", program.address()))
            .send();
        std::fs::write(path("cpu.pb.gz"), reply.unwrap().bytes().unwrap()).unwrap();
    }
    cli.ok(&["import", &path("cpu.pb.gz")]);

    // The code has moved down since it was built.
    let old = "// A line.\n".repeat(40)
        + &std::fs::read_to_string(source_path("programs/go/main.go")).unwrap();
    let new = old
        .replace("x = x*31", "x = x*37")
        .replace("x = x*33", "x = x*39")
        .replace("func work() {", "func added() {\n\tsink.Store(0)\n}\n\nfunc work() {");
    let git = |args: &[&str]| succeed(Command::new("git").current_dir(&folder).args(args)).stdout;
    std::fs::write(path("main.go"), old).unwrap();
    git(&["init", "--quiet"]);
    git(&["add", "main.go"]);
    std::fs::write(path("main.go"), new).unwrap();
    let annotate = |diff: &[u8]| {
        std::fs::write(path("change.diff"), diff).unwrap();
        cli.ok(&["annotate", &path("change.diff")]).stdout
    };

    let diff = git(&["diff"]);
    let text = annotate(diff.as_bytes());
    let rows = cli.json(&["top"])["rows"].clone();
    let hot =
        rows.as_array().unwrap().iter().find(|row| row["function"] == "main.plantedHot").unwrap();
    assert_has(&text, "### This diff touches 1 function that the profiles have");
    assert_has(&text, &format!("| {:.3} cores | ", hot["total_rate"].as_f64().unwrap()));
    assert_has(&text, "| `main.plantedHot` | `main.go` |");
    // As PowerShell saves it.
    let utf16 = format!("\u{feff}{}", diff.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for other in [
        git(&["diff", "-U0"]).into_bytes(),
        git(&["diff", "-W", "--no-prefix"]).into_bytes(),
        utf16,
    ] {
        assert_eq!(annotate(&other), text);
    }
    assert_has(annotate(b""), "No function that this diff touches");
    assert_has(
        cli.refused(&["annotate", &path("change.diff"), "--service", "other"]),
        "there are no profiles to go by",
    );
    std::fs::write(path("change.diff"), git(&["diff", "--color=always"])).unwrap();
    assert_has(cli.refused(&["annotate", &path("change.diff")]), "--color=never");
}
