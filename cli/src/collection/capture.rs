//! `flamelake capture`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use flamelake_api::captures::CaptureDetail;
use flamelake_api::pick::PickParams;
use flamelake_api::tasks::GroupState;
use flamelake_http::{ApiError, ErrorCode};
use flamelake_model::capture::GOROUTINE_DUMP_WARNING;
use flamelake_process::say;
use flamelake_receiver::CaptureRequest;

use super::{confirm, files, show, text};
use crate::args::{CaptureAction, CaptureArgs, ListArgs, ReportFormat, StartArgs};
use crate::client::{Answer, Client, Route};
use crate::output::{json_line, print, progress_bar};

const CAPTURES: &str = "captures";
const POLL_EVERY: Duration = Duration::from_millis(500);

pub async fn capture(
    CaptureArgs { action, start: args, format, source }: CaptureArgs,
) -> anyhow::Result<ExitCode> {
    let client = Client::open(source).await?;
    let detail = |answer: &Answer| show(answer, format, |detail| text::capture(&detail));
    match action {
        None => return start(&client, args, format).await,
        Some(CaptureAction::List(ListArgs { range, limit })) => {
            let route = Route::new(CAPTURES).with(&range)?.with(&format.limited(limit))?;
            show(&client.get(route).await?, format, |list| text::captures(&list))?;
        }
        Some(CaptureAction::Show { one, wait }) => {
            let answer = client.get(one.route(CAPTURES, "")?).await?;
            if !wait {
                return detail(&answer).map(|()| ExitCode::SUCCESS);
            }
            let (answer, outcome) = follow(&client, answer, &one.pick).await?;
            return detail(&answer).map(|()| outcome);
        }
        Some(CaptureAction::View(args)) => files::view(&client, CAPTURES, args).await?,
        Some(CaptureAction::Download(args)) => files::download(&client, CAPTURES, args).await?,
        Some(CaptureAction::Cancel { id }) => {
            detail(&client.post(Route::item(CAPTURES, &id, "/cancel"), "").await?)?;
        }
        Some(CaptureAction::Delete { ids }) => {
            for id in ids {
                let answer = client.delete(Route::item(CAPTURES, &id, "")).await?;
                show(&answer, format, |deleted: serde_json::Value| {
                    format!("Deleted the capture {}.\n", deleted["id"].as_str().unwrap_or(&id))
                })?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn start(client: &Client, args: StartArgs, format: ReportFormat) -> anyhow::Result<ExitCode> {
    let StartArgs { pick, duration, goroutine_dump, yes, detach, output } = args;
    if goroutine_dump && yes {
        say(GOROUTINE_DUMP_WARNING);
    } else if goroutine_dump {
        let asked = confirm(GOROUTINE_DUMP_WARNING)?;
        asked.with_context(|| format!("{GOROUTINE_DUMP_WARNING} To go ahead, add --yes."))?;
    }
    let request = CaptureRequest {
        services: pick.service,
        instances: pick.instance,
        select: pick.select,
        kinds: pick.kind,
        duration_seconds: duration,
        goroutine_dump,
        confirm: goroutine_dump,
    };
    let answer = client.post(Route::new(CAPTURES), serde_json::to_vec(&request)?).await?;
    let CaptureDetail { summary, .. } = answer.json()?;
    if detach {
        let id = format!("{}\n", summary.id).into_bytes();
        print(if format == ReportFormat::Json { json_line(&answer.body) } else { id })?;
        return Ok(ExitCode::SUCCESS);
    }
    say(format!(
        "Capture {} has started: {} for {} s. It goes on if you leave.",
        summary.id,
        text::instances(&summary.instances),
        summary.duration_seconds,
    ));
    let (answer, outcome) = follow(client, answer, &PickParams::default()).await?;
    show(&answer, format, |detail| text::capture(&detail))?;
    if let Some(output) = output {
        client.save(Route::item(CAPTURES, &summary.id, "/download"), Some(&output)).await?;
    }
    Ok(outcome)
}

/// Until the capture is over, through any restart of the server. It has failed if any task has.
async fn follow(
    client: &Client,
    mut answer: Answer,
    pick: &PickParams,
) -> anyhow::Result<(Answer, ExitCode)> {
    let bar = progress_bar(100);
    loop {
        let CaptureDetail { summary, .. } = answer.json()?;
        match summary.state {
            GroupState::Running => {}
            GroupState::Finished => return Ok((answer, ExitCode::SUCCESS)),
            _ => return Ok((answer, ExitCode::FAILURE)),
        }
        bar.set_position((summary.progress * 100.0) as u64);
        tokio::time::sleep(POLL_EVERY).await;
        let is_final = |error: &anyhow::Error| {
            let refused =
                error.downcast_ref::<ApiError>().is_some_and(|e| e.code != ErrorCode::Unavailable);
            refused || flamelake_process::now() > summary.deadline
        };
        match client.get(Route::item(CAPTURES, &summary.id, "").with(pick)?).await {
            Ok(newer) => {
                bar.set_message(text::tally(&summary.tally));
                answer = newer;
            }
            Err(error) if is_final(&error) => return Err(error),
            Err(error) => bar.set_message(format!("waiting: {error}")),
        }
    }
}
