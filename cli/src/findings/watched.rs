//! `findings` and `deploys`: what the watcher keeps.

use bytes::Bytes;
use flamelake_api::watch::{DeployList, FindingList, FindingStatus};
use flamelake_render::table::Align::Left;
use flamelake_render::table::{printable, table};
use flamelake_render::units;

use crate::args::{DeploysArgs, FindingAction, KeptFindingsArgs};
use crate::client::{Client, Route};
use crate::collection::show;

pub async fn kept(
    KeptFindingsArgs { action, wanted, format, source }: KeptFindingsArgs,
) -> anyhow::Result<()> {
    let client = Client::open(source).await?;
    let mute = |id: &str| Route::item("findings", id, "/mute");
    let answer = match &action {
        None => {
            let answer = client.get(Route::new("findings").with(&wanted)?).await?;
            return show(&answer, format, |list| findings_text(list, client.shown_url()));
        }
        Some(FindingAction::Mute { id }) => client.post(mute(id), Bytes::new()).await?,
        Some(FindingAction::Unmute { id }) => client.delete(mute(id)).await?,
    };
    show(&answer, format, |FindingStatus { state, finding, .. }| {
        format!("It is now {}: {}.\n", state.as_str(), printable(&finding.symptom.summary))
    })
}

fn findings_text(FindingList { findings }: FindingList, server: Option<String>) -> String {
    let Some(first) = findings.first() else { return "The watcher has no findings.\n".to_owned() };
    let link = server.map(|url| {
        format!("\nThe first, as a flame graph: {url}/{}\n", first.finding.symptom.link)
    });
    let rows = findings.into_iter().map(|FindingStatus { state, finding, .. }| {
        let [first, last] = [finding.first_seen, finding.last_seen].map(units::time);
        vec![
            finding.id,
            state.as_str().to_owned(),
            first,
            last,
            printable(&finding.symptom.summary),
        ]
    });
    table(&["ID", "STATE", "FIRST SEEN", "LAST SEEN", "FINDING"].map(|name| (name, Left)), rows)
        + &link.unwrap_or_default()
}

pub async fn deploys(DeploysArgs { wanted, format, source }: DeploysArgs) -> anyhow::Result<()> {
    let answer = Client::open(source).await?.get(Route::new("deploys").with(&wanted)?).await?;
    show(&answer, format, |DeployList { deploys }| {
        if deploys.is_empty() {
            return "The watcher has seen no deploys.\n".to_owned();
        }
        let rows = deploys.iter().map(|one| {
            vec![units::time(one.time), printable(&one.previous), printable(&one.summary)]
        });
        table(&["TIME", "COMPARED WITH", "VERDICT"].map(|name| (name, Left)), rows)
    })
}
