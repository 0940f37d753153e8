//! `flamelake rounds`.

use anyhow::ensure;
use flamelake_server::RangeParams;

use super::{files, show, text};
use crate::args::{ListArgs, RoundAction, RoundsArgs};
use crate::client::{Client, Route};

const ROUNDS: &str = "rounds";

pub async fn rounds(
    RoundsArgs { action, list, pick, format, source }: RoundsArgs,
) -> anyhow::Result<()> {
    let client = Client::open(source).await?;
    match action {
        None => {
            let ListArgs { range, limit } = list;
            let route =
                Route::new(ROUNDS).with(&range)?.with(&format.limited(limit))?.with(&pick)?;
            show(&client.get(route).await?, format, |list| text::rounds(&list))
        }
        Some(RoundAction::Show(one)) => {
            show(&client.get(one.route(ROUNDS, "")?).await?, format, |detail| text::round(&detail))
        }
        Some(RoundAction::View(args)) => files::view(&client, ROUNDS, args).await,
        Some(RoundAction::Download { download, range: RangeParams { from: None, to: None } }) => {
            files::download(&client, ROUNDS, download).await
        }
        Some(RoundAction::Download { download, range }) => {
            ensure!(download.one.which.is_none(), "give one round, or --from and --to, not both");
            let route = Route::new("rounds/download").with(&range)?.with(&download.one.pick)?;
            client.save(route, download.output.as_deref()).await
        }
    }
}
