//! One task of a round or a capture, as a file, a picture or text.

use std::collections::BTreeSet;
use std::time::Duration;

use flamelake_api::params::{DEFAULT_MAX_NODES, SelectionParams, TreeParams};
use flamelake_api::pick::{Pick, PickParams};
use flamelake_api::tasks::{Task, TaskProfile, TaskState};
use flamelake_core::collection::files::{File, FileRequest, Form};
use flamelake_engine::Engine;
use flamelake_http::{ApiError, Params};
use flamelake_model::selector::quote;
use flamelake_model::{Endpoint, Kind};
use flamelake_render::text::top_table;
use flamelake_render::{Merged, goroutine_text};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, IntoResponses, ToSchema};

use crate::reply::{Reply, SVG, TEXT, document, download, render, with_notes};
use crate::trees::CALL_GRAPH_NODES;

const CHOICES_LISTED: usize = 12;

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    /// The original; but for counters, whose original counts from the process's start, their increase
    #[default]
    Auto,
    /// The target's own bytes, or pprof where they were not kept
    Original,
    /// Rebuilt from the store; for counters, their increase
    Pprof,
    /// SVG
    Flamegraph,
    /// SVG
    Callgraph,
    /// Functions by cost, or for goroutines their stacks
    Text,
    /// A line per stack
    Folded,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct FileParams {
    #[param(inline)]
    pub format: FileFormat,
    /// Among a kind's types, such as `alloc_space` for `heap`; by default its first
    #[serde(rename = "type")]
    pub type_name: Option<String>,
}

/// The profile, in the format asked for
#[derive(IntoResponses)]
#[response(status = OK, content_type = "application/octet-stream")]
#[expect(dead_code, reason = "it only describes the reply")]
pub struct FileBody(String);

/// A zip archive
#[derive(IntoResponses)]
#[response(status = OK, content_type = "application/zip")]
#[expect(dead_code, reason = "it only describes the reply")]
pub struct ZipBody(String);

/// Reads the last group of parameters.
pub fn pick(params: Params) -> Result<Pick, ApiError> {
    params.finish::<PickParams>()?.parse().map_err(ApiError::invalid)
}

/// The one task that is meant. Without a kind, that is CPU.
fn only(mut tasks: Vec<Task>, type_name: Option<&str>) -> Result<Task, ApiError> {
    let mut narrow = |keep: &dyn Fn(&Task) -> bool| {
        if tasks.iter().any(keep) {
            tasks.retain(keep);
        }
    };
    narrow(&|task| task.state != TaskState::NotApplicable);
    match type_name {
        Some(name) => narrow(&|task| task.profiles.iter().any(|one| one.type_name == name)),
        None => narrow(&|task| task.kind == Endpoint::Cpu),
    }
    if tasks.len() > 1 {
        let clusters: BTreeSet<_> = tasks.iter().map(|task| &task.target.cluster).collect();
        let line = |Task { target, kind, .. }: &Task| match clusters.len() {
            1 => format!("\n  {target} {kind}"),
            _ => format!("\n  {target} {kind} {{cluster={}}}", quote(&target.cluster)),
        };
        let lines: String = tasks.iter().take(CHOICES_LISTED).map(line).collect();
        let more = if tasks.len() > CHOICES_LISTED { "\n  …" } else { "" };
        let message =
            format!("{} profiles match; choose an instance and a kind:{lines}{more}", tasks.len());
        return Err(ApiError::invalid(message));
    }
    tasks.pop().ok_or_else(|| ApiError::not_found("it has no profile of that instance and kind"))
}

/// Why a task has nothing to show.
pub fn absence(task: &Task) -> String {
    let (Task { target, kind, .. }, error) = (task, task.error.as_deref().unwrap_or_default());
    match task.state {
        TaskState::Running => format!("{target} {kind} is still running"),
        TaskState::Cancelled => format!("{target} {kind} was cancelled"),
        TaskState::NotApplicable => format!("{target} {kind} does not apply: {error}"),
        TaskState::Failed | TaskState::Finished => format!("{target} {kind} failed: {error}"),
    }
}

fn profile<'a>(task: &'a Task, type_name: Option<&str>) -> Result<&'a TaskProfile, ApiError> {
    let mut profiles = task.profiles.iter();
    profiles.find(|one| type_name.is_none_or(|name| one.type_name == name)).ok_or_else(|| {
        if task.profiles.is_empty() || task.state != TaskState::Finished {
            return ApiError::not_found(absence(task));
        }
        let types: BTreeSet<&str> =
            task.profiles.iter().map(|one| one.type_name.as_str()).collect();
        let types = Vec::from_iter(types).join(", ");
        ApiError::not_found(format!("{} {} has only the types {types}", task.target, task.kind))
    })
}

/// The file of one of its types. A task that failed may still have the reply that it could not use.
pub async fn stored_file(
    engine: &Engine,
    task: &Task,
    type_name: Option<&str>,
    form: Form,
) -> Reply<File> {
    let (mut wanted, profile) = (FileRequest::of(task), profile(task, type_name));
    match profile {
        Ok(profile) => wanted.retain(|one| one.id.to_string() == profile.profile_id),
        Err(_) if task.profiles.is_empty() && form == Form::Original => {}
        Err(error) => return Err(error.into()),
    }
    let mut files = engine.files(&wanted, form).await?.into_iter();
    let found = files.find(|file| file.profile.is_some() || !file.originals.is_empty());
    Ok(found.ok_or_else(|| ApiError::not_found(absence(task)))?)
}

pub async fn merged(engine: &Engine, task: &Task, type_name: Option<&str>) -> Reply<Merged> {
    let TaskProfile { profile_id, type_name, time, .. } = profile(task, type_name)?;
    let (service, instance) = (quote(&task.target.service), quote(&task.target.instance));
    let selection = SelectionParams {
        as_of: None,
        type_name: Some(type_name.clone()),
        service: Vec::new(),
        select: Some(format!(
            "{{service={service}, instance={instance}, __profile_id__=\"{profile_id}\"}}"
        )),
        from: Some(time.to_string()),
        to: Some((*time + Duration::from_secs(1)).to_string()),
    };
    let query = TreeParams { selection, ..TreeParams::default() }.parse(false, engine.now())?;
    let mut merged = engine.merge(&query).await?;
    // The id and the second only served to find it.
    merged.summary.selector = format!("{{service={service}, instance={instance}}}");
    (merged.summary.from, merged.summary.to) = (None, None);
    Ok(merged)
}

/// Go's full dump if a capture took one, or else the stacks in the form of `debug=1`.
pub async fn goroutines(engine: &Engine, task: &Task) -> Reply<Vec<u8>> {
    let mut file = stored_file(engine, task, None, Form::Original).await?;
    if let Some(dump) = file.originals.pop().filter(|original| original.name.ends_with(".txt")) {
        return Ok(dump.bytes);
    }
    if file.profile.is_none() {
        file = stored_file(engine, task, None, Form::Rebuilt).await?;
    }
    let profile = file.profile.ok_or_else(|| ApiError::not_found(absence(task)))?;
    Ok(goroutine_text(&profile).map_err(ApiError::invalid)?.into_bytes())
}

pub async fn one(
    engine: &Engine,
    tasks: Vec<Task>,
    FileParams { format, type_name }: FileParams,
) -> Reply {
    let type_name = type_name.as_deref();
    let task = only(tasks, type_name)?;
    if let FileFormat::Auto | FileFormat::Original | FileFormat::Pprof = format {
        let is_increase = profile(&task, type_name)
            .is_ok_and(|one| !task.kind.is_timed() && one.kind == Kind::Delta);
        let is_rebuilt = format == FileFormat::Pprof || (format == FileFormat::Auto && is_increase);
        let form = if is_rebuilt { Form::Rebuilt } else { Form::Original };
        let file = stored_file(engine, &task, type_name, form).await?;
        return render(move || {
            let first = file.into_named().swap_remove(0);
            Ok(download(&first.name, first.bytes))
        })
        .await;
    }
    if format == FileFormat::Text && task.kind == Endpoint::Goroutine {
        return Ok(document(TEXT, goroutines(engine, &task).await?));
    }
    let merged = merged(engine, &task, type_name).await?;
    render(move || {
        let response = match format {
            FileFormat::Flamegraph => document(SVG, merged.flame_graph(DEFAULT_MAX_NODES)?.svg()),
            FileFormat::Callgraph => document(SVG, merged.call_graph_svg(CALL_GRAPH_NODES)),
            FileFormat::Folded => document(TEXT, merged.folded()?),
            _ => return Ok(document(TEXT, top_table(&merged.top(false, usize::MAX)?))),
        };
        Ok(with_notes(&merged.summary.lines(), response))
    })
    .await
}
