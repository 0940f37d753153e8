//! The commands that say what is wrong, the gate of `diff`, and `pin`.

mod benchmarks;
mod files;
mod watched;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use flamelake_analysis::{Findings, Outcome};
use flamelake_api::Question;
use flamelake_model::pin::{Pin, PinList};
use flamelake_render::table::Align::Left;
use flamelake_render::table::{printable, table};
use flamelake_render::units;
use serde::Serialize;
pub use watched::{deploys, kept};

use crate::args::{
    ChangesArgs, FindingsArgs, FindingsFormat, OnsetsArgs, PinAction, PinArgs, ServerOrStore,
};
use crate::client::{Client, Route};
use crate::collection::show;
use crate::output::{json_line, remark, spinner, write};
use crate::report::csv_of;

const GATE_FAILS: u8 = 3;
const NOT_ENOUGH_EVIDENCE: u8 = 4;
const CSV_COLUMNS: &str = "function scope type service instance change low high change_unit base now unit share time note";

pub async fn changes(
    ChangesArgs { mut common, mut base, files }: ChangesArgs,
) -> anyhow::Result<()> {
    let _store = files.take_over(&mut common.selection, &mut base, &mut common.source).await?;
    ask(Question::Changes, common, &base).await
}

pub async fn onsets(OnsetsArgs { common, onset }: OnsetsArgs) -> anyhow::Result<()> {
    ask(Question::Onsets, common, &onset).await
}

pub async fn ask(
    question: Question,
    args: FindingsArgs,
    more: &(impl Serialize + Sync),
) -> anyhow::Result<()> {
    let FindingsArgs { selection, filter, hidden, finding, format, source } = args;
    let route = Route::new(question.name())
        .with(&selection)?
        .with(&filter)?
        .with(&hidden)?
        .with(&finding)?
        .with(more)?;
    report(source, vec![(None, route)], format, None).await.map(drop)
}

/// With a route for each benchmark, or one without a name.
pub async fn gate(
    source: ServerOrStore,
    routes: Vec<(Option<String>, Route)>,
    format: FindingsFormat,
    output: Option<&Path>,
) -> anyhow::Result<ExitCode> {
    Ok(match report(source, routes, format, output).await? {
        Outcome::Nothing => ExitCode::SUCCESS,
        Outcome::Found => GATE_FAILS.into(),
        Outcome::NotEnoughEvidence => NOT_ENOUGH_EVIDENCE.into(),
    })
}

/// The worst outcome stands for all, with the summaries that belong to it.
fn together(mut each: Vec<Findings>) -> Option<Findings> {
    let order = [Outcome::Found, Outcome::NotEnoughEvidence, Outcome::Nothing];
    each.sort_by_key(|one| order.iter().position(|outcome| *outcome == one.answer.outcome));
    each.into_iter().reduce(|mut all, Findings { answer, .. }| {
        all.answer.verdict += &format!(" {}", answer.verdict);
        all.answer.tested += answer.tested;
        all.answer.not_judged.extend(answer.not_judged);
        all.answer.findings.extend(answer.findings);
        all
    })
}

async fn report(
    source: ServerOrStore,
    routes: Vec<(Option<String>, Route)>,
    format: FindingsFormat,
    output: Option<&Path>,
) -> anyhow::Result<Outcome> {
    let client = Client::open(source).await?;
    let (progress, mut each) = (spinner("Looking"), Vec::new());
    for (benchmark, route) in routes {
        let mut findings: Findings = client.get(route).await?.json()?;
        if let Some(name) = benchmark {
            findings.answer.verdict += &format!(" That is for a million operations of {name}.");
            // They are about the scaled profiles, which the user never sees.
            for summary in findings.base.iter_mut().chain([&mut findings.summary]) {
                summary.notes.clear();
            }
            findings.answer.findings.iter_mut().for_each(|one| one.note.clone_from(&name));
        }
        each.push(findings);
    }
    drop(progress);
    let (findings, server) =
        (together(each).context("there is nothing to compare")?, client.shown_url());
    let text = match format {
        FindingsFormat::Table => findings.text(server.as_deref()).into(),
        FindingsFormat::Markdown => findings.markdown(server.as_deref()).into(),
        FindingsFormat::Json => json_line(&serde_json::to_vec(&findings)?),
        FindingsFormat::Csv => {
            remark(std::slice::from_ref(&findings.answer.verdict));
            csv_of(&Vec::from_iter(CSV_COLUMNS.split(' ')), &findings.answer.findings)?
        }
    };
    write(output, text)?;
    Ok(findings.answer.outcome)
}

pub async fn pin(PinArgs { action, request, format, source }: PinArgs) -> anyhow::Result<()> {
    let client = Client::open(source).await?;
    let window =
        |pin: &Pin| format!("{} {}", printable(&pin.select), units::span(pin.from, pin.to));
    match action {
        None => {
            let answer = client.post(Route::new("pins"), serde_json::to_vec(&request)?).await?;
            show(&answer, format, |pin: Pin| format!("Pinned {}, as {}.\n", window(&pin), pin.id))
        }
        Some(PinAction::Delete { id }) => {
            let answer = client.delete(Route::item("pins", &id, "")).await?;
            show(&answer, format, |pin: Pin| format!("No longer pinned: {}.\n", window(&pin)))
        }
        Some(PinAction::List) => {
            show(&client.get(Route::new("pins")).await?, format, |PinList { pins }| {
                let rows = pins.into_iter().map(|pin| {
                    vec![pin.id, units::time(pin.from), units::time(pin.to), pin.select, pin.note]
                });
                table(&["ID", "FROM", "TO", "SELECTOR", "NOTE"].map(|name| (name, Left)), rows)
            })
        }
    }
}
