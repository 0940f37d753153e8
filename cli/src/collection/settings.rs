//! `flamelake settings`.

use flamelake_api::usage::{SettingsStatus, Usage};
use flamelake_model::UnixNanos;
use flamelake_model::measure::BYTES;
use flamelake_model::settings::SettingsChange;
use flamelake_render::units;
use flamelake_store::catalog::budget::Budget;

use super::{confirm, show, text};
use crate::args::SettingsArgs;
use crate::client::{Client, Route};

const SETTINGS: &str = "settings";

pub async fn settings(
    SettingsArgs { enable, disable, yes, format, source, values }: SettingsArgs,
) -> anyhow::Result<()> {
    let change =
        SettingsChange { enabled: (enable || disable).then_some(enable), ..values.change() };
    let changes = change != SettingsChange::default();
    if let (true, Some(store)) = (changes, &source.store) {
        store.create()?;
    }
    let client = Client::open(source).await?;
    if changes {
        if !yes
            && [change.retention_seconds, change.history_seconds, change.budget_bytes]
                .iter()
                .any(Option::is_some)
        {
            let SettingsStatus { usage, .. } = client.get(Route::new(SETTINGS)).await?.json()?;
            loss(&change, &usage, flamelake_process::now())
                .map(|loss| confirm(&loss))
                .transpose()?;
        }
        client.patch(Route::new(SETTINGS), serde_json::to_vec(&change)?).await?;
    }
    show(&client.get(Route::new(SETTINGS)).await?, format, |status| text::settings(&status))
}

/// What a change would delete, as a sentence.
fn loss(change: &SettingsChange, usage: &Usage, now: UnixNanos) -> Option<String> {
    let settings = change.resolve();
    let cutoff = change.retention_seconds.map(|_| now - settings.retention());
    if let Some((oldest, cutoff)) =
        usage.oldest.zip(cutoff).filter(|(oldest, cutoff)| oldest < cutoff)
    {
        return Some(format!("This deletes the profiles {}.", units::span(oldest, cutoff)));
    }
    let cutoff = change.history_seconds.map(|_| now - settings.history());
    if let Some((oldest, cutoff)) =
        usage.history_from.zip(cutoff).filter(|(oldest, cutoff)| oldest < cutoff)
    {
        return Some(format!("This deletes the history {}.", units::span(oldest, cutoff)));
    }
    let rolling = usage.stored_bytes - usage.kept_bytes;
    let budget = Budget::new(&settings, rolling, usage.kept_bytes);
    // One that is too small for what is kept is refused, and deletes nothing.
    let is_accepted = change.budget_bytes.is_some() && usage.kept_bytes <= budget.kept_limit();
    let over = rolling.checked_sub(budget.rolling_limit()).filter(|_| is_accepted)?;
    Some(format!(
        "This deletes the oldest {} of scheduled and pushed profiles, or more.",
        units::amount(over as f64, BYTES)
    ))
}
