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
    let Some(loss) = loss(&preview) else {
        return show(&answer, format, |report| outcome(&report));
    };
    say(listing(&preview));
    let warning = format!("This deletes {loss} for good.");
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

/// `None` if nothing goes.
fn loss(report: &DeleteReport) -> Option<String> {
    let mut parts =
        Vec::from_iter((report.profiles > 0).then(|| counted(report.profiles, "profile")));
    for own in report.history.iter().filter(|own| own.hours > 0) {
        parts.push(format!(
            "history in {} of {}",
            counted(own.hours, "hour"),
            printable(&own.service)
        ));
    }
    (!parts.is_empty()).then(|| parts.join(" and "))
}

fn outcome(report: &DeleteReport) -> String {
    let mut text = match (loss(report), report.deleted) {
        (None, _) => format!("No profile matches {}.\n", printable(&report.select)),
        (Some(loss), true) => format!("Deleted {loss}.\n"),
        (Some(loss), false) => format!("Would delete {loss}.\n"),
    };
    for own in report.history.iter().filter(|own| own.mixed_hours > 0) {
        text += &format!(
            "The history of {} keeps it in {}, added up with other profiles. To delete those sums, \
             select the whole service, and whole days.\n",
            printable(&own.service),
            counted(own.mixed_hours, "hour"),
        );
    }
    text
}
