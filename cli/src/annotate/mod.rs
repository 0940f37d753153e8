//! `flamelake annotate`: what the functions that a diff touches cost.

mod edits;
mod matching;

use std::io::{IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use flamelake_analysis::text::markdown_code;
use flamelake_api::params::SelectionParams;
use flamelake_render::table::printable;
use flamelake_render::{Top, units};
use matching::{Touched, touched};

use crate::args::AnnotateArgs;
use crate::client::{Client, Route};
use crate::output::{print, spinner};

const MAX_DIFF_BYTES: u64 = 64 << 20;
const MAX_ROWS: usize = 50;

pub async fn run(AnnotateArgs { diff, mut selection, source }: AnnotateArgs) -> anyhow::Result<()> {
    let edits = edits::parse(&read(diff.as_deref())?)?;
    if selection.from.is_none() && selection.to.is_none() {
        selection.from = Some("1d".to_owned());
    }
    let (client, progress) = (Client::open(source).await?, spinner("Looking"));
    let top = Route::new("top").with(&selection)?;
    let functions: Top = client.get(top).await?.json()?;
    // "Nothing costs anything" would be a wrong answer.
    ensure!(
        functions.summary.total.is_some(),
        "there are no profiles to go by. {}",
        functions.summary.notes.join(" ")
    );
    let lines: Top =
        client.get(Route::new("top").with(&selection)?.with(&[("by", "line")])?).await?.json()?;
    drop(progress);
    let link = |function: &str| {
        Some(format!(
            "{}/explore?{}",
            client.shown_url()?,
            view_of(function, &selection, &functions)?
        ))
    };
    print(markdown(&touched(&edits, &lines.rows, &functions.rows), &functions, link))
}

fn read(path: Option<&Path>) -> anyhow::Result<String> {
    let source: Box<dyn Read> = match path.filter(|path| *path != Path::new("-")) {
        Some(path) => Box::new(
            std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
        ),
        None => {
            ensure!(
                !std::io::stdin().is_terminal(),
                "give it a diff: git diff main | flamelake annotate"
            );
            Box::new(std::io::stdin())
        }
    };
    let mut bytes = Vec::new();
    source.take(MAX_DIFF_BYTES + 1).read_to_end(&mut bytes).context("cannot read the diff")?;
    ensure!(bytes.len() as u64 <= MAX_DIFF_BYTES, "the diff is over 64 MiB");
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The query of the UI's page for one function.
fn view_of(
    function: &str,
    selection: &SelectionParams,
    Top { summary, .. }: &Top,
) -> Option<String> {
    let selector = selection.parse(flamelake_process::now()).ok()?.selector;
    let mut pairs = vec![
        ("service", "*".to_owned()),
        ("type", summary.type_name.clone()),
        ("function", function.to_owned()),
    ];
    pairs.extend([
        ("from", summary.oldest?.millis().to_string()),
        ("to", (summary.newest?.millis() + 1).to_string()),
    ]);
    pairs.extend(selector.matchers.iter().map(|matcher| ("filter", matcher.to_string())));
    serde_html_form::to_string(pairs).ok()
}

fn markdown(
    all: &[Touched<'_>],
    Top { summary, .. }: &Top,
    link: impl Fn(&str) -> Option<String>,
) -> String {
    let mut text = match all.len() {
        0 => "### No function that this diff touches is in the profiles\n\n".to_owned(),
        count => format!(
            "### This diff touches {} that the profiles have\n\n\
             | Total | Share | Self | Function | File |\n| --: | --: | --: | --- | --- |\n",
            units::counted(count as u64, "function"),
        ),
    };
    for Touched { row, path } in all.iter().take(MAX_ROWS) {
        let name = markdown_code(&row.function);
        let name = link(&row.function).map_or(name.clone(), |url| format!("[{name}](<{url}>)"));
        let (total, own, share) =
            (summary.cost(row.total), summary.cost(row.own), units::percent(row.total_share));
        text += &format!("| {total} | {share} | {own} | {name} | {} |\n", markdown_code(path));
    }
    if !all.is_empty() {
        let more = if all.len() > MAX_ROWS {
            format!("These are the {MAX_ROWS} that cost most. ")
        } else {
            String::new()
        };
        text += &format!(
            "\n{more}A function's total includes all that it calls, so the totals do not add up.\n\n"
        );
    }
    // Indented, so that no label's text is taken for markup.
    summary.lines().iter().fold(text, |text, line| format!("{text}    {}\n", printable(line)))
}
