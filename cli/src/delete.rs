//! `flamelake delete`: shows what would go, asks, and deletes just that.

use anyhow::Context;
use flamelake_process::say;
use flamelake_receiver::{DeleteReport, DeleteRequest};
use flamelake_render::table::Align::{Left, Right};
use flamelake_render::table::{printable, table};
use flamelake_render::units::{self, counted};

use crate::args::DeleteArgs;
use crate::client::{Client, Route};
use crate::collection::{confirm, show};

pub async fn run(DeleteArgs { request, yes, format, source }: DeleteArgs) -> anyhow::Result<()> {
    let client = Client::open(source).await?;
    let send = async |request: &DeleteRequest| {
        client.post(Route::new("delete"), serde_json::to_vec(request)?).await
    };
    if yes || request.dry_run {
        return show(&send(&request).await?, format, |report| listing(&report) + &outcome(&report));
    }

    let answer = send(&DeleteRequest { dry_run: true, ..request }).await?;
    let preview: DeleteReport = answer.json()?;
    if preview.profiles == 0 {
        return show(&answer, format, |report| outcome(&report));
    }
    say(listing(&preview));
    let warning = format!("This deletes {} for good.", counted(preview.profiles, "profile"));
    confirm(&warning)?
        .with_context(|| format!("nothing was deleted. {warning} To go ahead, add --yes"))?;
    // The times as they were resolved, so that the window does not move while the person reads.
    let shown = DeleteRequest {
        select: Some(preview.select),
        from: preview.from.map(|from| from.to_string()),
        to: preview.to.map(|to| to.to_string()),
        ..DeleteRequest::default()
    };
    show(&send(&shown).await?, format, |report| outcome(&report))
}

fn listing(report: &DeleteReport) -> String {
    if report.groups.is_empty() {
        return String::new();
    }
    let columns = [
        ("SERVICE", Left),
        ("SOURCE", Left),
        ("PROFILES", Right),
        ("PINNED", Right),
        ("OLDEST", Left),
        ("NEWEST", Left),
    ];
    let rows = report.groups.iter().map(|group| {
        vec![
            printable(&group.service),
            group.source.clone(),
            units::grouped(group.profiles as i64),
            units::grouped(group.pinned as i64),
            units::time(group.oldest),
            units::time(group.newest),
        ]
    });
    table(&columns, rows)
}

fn outcome(report: &DeleteReport) -> String {
    match (report.profiles, report.deleted) {
        (0, _) => format!("No profile matches {}.\n", printable(&report.select)),
        (profiles, true) => format!("Deleted {}.\n", counted(profiles, "profile")),
        (profiles, false) => format!("Would delete {}.\n", counted(profiles, "profile")),
    }
}
