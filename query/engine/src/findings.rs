//! Puts the questions of `flamelake-analysis` to a selection.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, UInt32Type};
use datafusion::physical_plan::ExecutionPlan;
use flamelake_analysis::{Answer, Finding, Findings, Gathering, Outcome};
use flamelake_api::query::{Per, Selection, StackFilter};
use flamelake_api::{Inquiry, QueryError, Question};
use flamelake_core::findings::link;
use flamelake_core::findings::study::{self, Uses};
use flamelake_core::findings::sums;
use flamelake_core::memory::Reservation;
use flamelake_core::select::SelectedProfiles;
use flamelake_core::select::history::COMPARED_PARTS;
use flamelake_model::measure::{GOROUTINES, INUSE_SPACE};
use flamelake_model::{Kind, NodeId, TimeRange, Tree};
use flamelake_render::{Basis, Comparison};
use flamelake_store::block::{RowId, Table};
use flamelake_store::blocking;
use flamelake_store::cache::Weighed;
use flamelake_store::rollup::{Detail, FOLDED};
use flamelake_store::weighing::RowAddress;
use futures::TryStreamExt;
use futures::future::OptionFuture;

use crate::Scope;
use crate::error::query_error;
use crate::plan::columns::integer_schema;
use crate::plan::rollups::{read_table, side_by_side};
use crate::plan::scan::SampleScanExec;
use crate::sample_filter::SampleFilter;

/// How far before its window the start of a leak is looked for.
const LEAK_LOOKBACK: Duration = Duration::from_secs(6 * 3600);

pub(crate) async fn answer(scope: &Scope, inquiry: &Inquiry) -> Result<Findings, QueryError> {
    let mut findings = match (inquiry.question, &inquiry.selection.type_name) {
        (Question::Leaks, None) => of_both_kinds_of_leak(scope, inquiry).await?,
        _ => of_one_type(scope, inquiry).await?,
    };
    findings.answer.findings.truncate(inquiry.limit);
    Ok(findings)
}

async fn of_both_kinds_of_leak(scope: &Scope, inquiry: &Inquiry) -> Result<Findings, QueryError> {
    let of_type = async |name: &str| {
        let is_stored =
            scope.catalog.holdings().values().any(|own| own.names.types.contains_key(name));
        let selection = Selection {
            type_name: Some(name.to_owned()),
            hints: is_stored,
            ..inquiry.selection.clone()
        };
        of_one_type(scope, &Inquiry { selection, ..inquiry.clone() }).await
    };
    let (memory, goroutines) = (of_type(INUSE_SPACE).await?, of_type(GOROUTINES).await?);
    if goroutines.summary.profiles == 0 || memory.summary.profiles == 0 {
        let (only, absent) = if goroutines.summary.profiles == 0 {
            (memory, GOROUTINES)
        } else {
            (goroutines, INUSE_SPACE)
        };
        let answer =
            only.answer.leaving_out(&format!("{absent}, of which there are no snapshots"), &[]);
        return Ok(Findings { answer, ..only });
    }
    let (ours, theirs) = (memory.answer, goroutines.answer);
    let answer = Answer {
        outcome: if ours.outcome == Outcome::Found || theirs.outcome == Outcome::Nothing {
            ours.outcome
        } else {
            theirs.outcome
        },
        verdict: format!("{} {}", ours.verdict, theirs.verdict),
        not_judged: [ours.not_judged, theirs.not_judged].concat(),
        tested: ours.tested + theirs.tested,
        findings: [ours.findings, theirs.findings].concat(),
        ..ours
    };
    Ok(Findings { answer, ..memory })
}

async fn of_one_type(scope: &Scope, inquiry: &Inquiry) -> Result<Findings, QueryError> {
    let mut findings = within_window(scope, inquiry).await?;
    let own = &mut findings.answer.findings;
    // A leak that is older than the window began at the same time, whatever the window is.
    if inquiry.question == Question::Leaks && own.iter().any(|leak| leak.time.is_none()) {
        let range = inquiry.selection.range;
        let range = TimeRange::new(range.start() - LEAK_LOOKBACK, range.end()).unwrap_or(range);
        let selection = Selection { range, ..inquiry.selection.clone() };
        let longer = within_window(scope, &Inquiry { selection, ..inquiry.clone() }).await;
        let longer = longer.map(|longer| longer.answer.findings).unwrap_or_default();
        for leak in own.iter_mut().filter(|leak| leak.time.is_none()) {
            let is_same = |other: &&Finding| {
                (&other.service, &other.instance, &other.function)
                    == (&leak.service, &leak.instance, &leak.function)
            };
            let began = longer.iter().filter(is_same).filter_map(|other| other.time);
            leak.time = began.filter(|time| *time <= inquiry.selection.range.start()).max();
        }
    }
    Ok(findings)
}

async fn within_window(scope: &Scope, inquiry: &Inquiry) -> Result<Findings, QueryError> {
    let select = async |selection: &Selection| {
        let need = sums::need(inquiry, selection, &scope.list(selection.range).await?);
        SelectedProfiles::new(scope, selection, need).await
    };
    let base = async { OptionFuture::from(inquiry.base.as_ref().map(select)).await.transpose() };
    let (current, base) = futures::try_join!(select(&inquiry.selection), base)?;
    if inquiry.question == Question::Leaks
        && current.summary.kind.is_some_and(|kind| kind != Kind::Gauge)
    {
        let type_name = &current.summary.type_name;
        return Err(QueryError::Invalid(format!(
            "a leak shows in snapshots, such as of inuse_space or goroutines; those of {type_name} here are none"
        )));
    }
    let mut sides = vec![(current, &inquiry.selection)];
    if let Some(base) = base.zip(inquiry.base.as_ref()) {
        sides.push(base);
        Comparison::check(&sides[1].0.summary, &sides[0].0.summary).map_err(QueryError::Invalid)?;
    }
    let are_runs = inquiry.question == Question::Gate
        && !inquiry.absolute
        && study::are_runs_of_fixed_work(&sides);
    // Totals are compared profile by profile, and a profile is of one instance.
    let absolute = inquiry.absolute || are_runs;
    let is_by_profile = absolute && sides[0].0.summary.kind != Some(Kind::Gauge);
    let per = if is_by_profile { Per::Instance } else { inquiry.per };
    let mut summaries = Vec::new();
    for (selected, _) in &mut sides {
        let leaves_out_edges = sums::leave_out_edges(selected);
        summaries.push(study::summary(selected, &inquiry.filter)?);
        selected.terms.retain(|_| !leaves_out_edges);
    }
    let (study, uses) = study::of(scope, &sides, absolute, per);
    let folds =
        sides.iter().any(|(side, _)| side.history.is_some_and(|history| history.is_folded()));
    let mut gathering = Gathering::new(inquiry.question, study).hiding(&inquiry.hide);
    let mut memory = Reservation::new(&scope.memory, 0)?;
    for ((selected, _), uses) in sides.into_iter().zip(uses) {
        gathering =
            gather(scope, &selected, &uses, &inquiry.filter, gathering, &mut memory).await?;
        gathering =
            gather_sums(scope, &selected, uses, (&inquiry.filter, folds), gathering, &mut memory)
                .await?;
    }
    let options = inquiry.options.clone();
    let (mut answer, study) = blocking(move || {
        let gathering =
            if folds { gathering.folded(FOLDED, 1.0 / COMPARED_PARTS as f64) } else { gathering };
        let evidence = gathering.finish();
        (evidence.answer(&options), evidence.study)
    })
    .await;
    for finding in &mut answer.findings {
        finding.link = link::to_proof(inquiry, &study, finding);
    }
    let scale = Basis::note(per, &Vec::from_iter(&summaries));
    let mut summary = summaries.remove(0);
    summary.notes.extend(scale);
    if are_runs {
        let note = "Each file is taken for one run of the same work, so totals are compared. If the runs \
                    were of a fixed time, as with go test -bench, give its output beside the profiles.";
        summary.notes.push(note.to_owned());
    }
    Ok(Findings { question: inquiry.question, summary, base: summaries.pop(), per, answer })
}

async fn add(
    mut gathering: Gathering,
    tree: Arc<Tree>,
    samples: Vec<(u32, NodeId, f64)>,
    memory: &mut Reservation,
) -> Result<Gathering, QueryError> {
    memory.at_least(gathering.memory_bytes() + 2 * size_of_val(&*samples) + tree.memory_bytes())?;
    let added = blocking(move || gathering.add(&tree, &samples).map(|()| gathering)).await;
    let gathering = added.map_err(|error| QueryError::TooLarge(error.to_string()))?;
    memory.at_least(gathering.memory_bytes())?;
    Ok(gathering)
}

/// With `folds`, exact rollups are folded as the history beside them is.
async fn gather_sums(
    scope: &Scope,
    selected: &SelectedProfiles,
    uses: Uses,
    (filter, folds): (&StackFilter, bool),
    mut gathering: Gathering,
    memory: &mut Reservation,
) -> Result<Gathering, QueryError> {
    let read = |(part, uses): (usize, sums::SliceUses)| {
        let (scope, part, filter) = (scope.clone(), selected.rolled[part].clone(), filter.clone());
        let type_name = selected.summary.type_name.clone();
        async move {
            let (stored, _held) = read_table(&scope, &part, Table::Stacks, &type_name).await?;
            let held = Reservation::new(&scope.memory, 3 * stored.memory_bytes())?;
            let stacks = move || {
                let (tree, mut values) =
                    sums::stacks(&stored, &uses, folds && part.meta.detail == Detail::Exact)?;
                let kept = filter.kept(tree.frames(), tree.node_count(), tree.edges());
                values.retain(|(_, node, _)| kept[*node]);
                Some((Arc::new(tree), values, held))
            };
            blocking(stacks)
                .await
                .ok_or_else(|| QueryError::internal("a rollup's stacks form no tree"))
        }
    };
    let mut read =
        pin!(side_by_side(uses.slices.into_iter().map(read).collect(), scope.parallel_rollups()));
    while let Some((tree, values, _held)) = read.try_next().await? {
        gathering = add(gathering, tree, values, memory).await?;
    }
    Ok(gathering)
}

async fn gather(
    scope: &Scope,
    selected: &SelectedProfiles,
    uses: &Uses,
    stacks: &StackFilter,
    mut gathering: Gathering,
    memory: &mut Reservation,
) -> Result<Gathering, QueryError> {
    let filter = SampleFilter {
        matchers: selected.sample_matchers.clone(),
        stacks: stacks.clone(),
        condition: None,
    };
    // In one partition, so that blocks come one after another.
    let single = Scope { partitions: 1, ..scope.clone() };
    let scan = SampleScanExec::new(
        &single,
        &selected.loaded,
        uses.rows.keys().copied(),
        filter,
        integer_schema(&[]),
    );
    let mut batches = scan.execute(0, Default::default()).map_err(query_error)?;
    let (mut open, mut samples, mut by_row) = (None, Vec::new(), Vec::new());
    loop {
        let batch = batches.try_next().await.map_err(query_error)?;
        let block = match &batch {
            Some(batch) if batch.num_rows() == 0 => continue,
            Some(batch) => Some(batch.column(0).as_primitive::<UInt32Type>().value(0)),
            None => None,
        };
        if let Some(done) = open.filter(|_| open != block) {
            let tree = scope.tree(&selected.loaded.blocks[done as usize]).await?.tree.clone();
            gathering = add(gathering, tree, std::mem::take(&mut samples), memory).await?;
        }
        let Some((batch, block)) = batch.zip(block) else { return Ok(gathering) };
        if open.replace(block) != Some(block) {
            let rows = RowId::each(0..selected.loaded.tables[block as usize].rows.len());
            by_row = rows
                .map(|row| uses.rows.get(&RowAddress { block, row }).map_or(&[][..], Vec::as_slice))
                .collect();
        }
        let [rows, nodes] = [1, 2].map(|at| batch.column(at).as_primitive::<UInt32Type>().values());
        for ((row, node), value) in
            rows.iter().zip(nodes).zip(batch.column(3).as_primitive::<Int64Type>().values())
        {
            samples.extend(
                by_row[*row as usize].iter().map(|(observation, sign)| {
                    (*observation, NodeId(*node), (value * sign) as f64)
                }),
            );
        }
        memory.at_least(gathering.memory_bytes() + 2 * size_of_val(&*samples))?;
    }
}
