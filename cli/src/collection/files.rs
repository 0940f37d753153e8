//! Viewing and downloading, which are the same for a capture and for a round.

use flamelake_api::captures::LAST;
use flamelake_server::{FileFormat, FileParams};

use crate::args::{DownloadArgs, One, ViewArgs};
use crate::client::{Client, Route};
use crate::output::{extension, file_if_terminal, remark, write};

impl One {
    /// `collection` is `captures` or `rounds`.
    pub fn route(&self, collection: &str, rest: &str) -> anyhow::Result<Route> {
        Route::item(collection, self.which.as_deref().unwrap_or(LAST), rest).with(&self.pick)
    }
}

pub async fn view(client: &Client, collection: &str, args: ViewArgs) -> anyhow::Result<()> {
    let ViewArgs { one, form, type_name, output } = args;
    let format = form.unwrap_or(match extension(output.as_deref()) {
        "svg" => FileFormat::Flamegraph,
        "folded" | "collapsed" => FileFormat::Folded,
        "gz" | "pb" | "pprof" => FileFormat::Pprof,
        _ => FileFormat::Text,
    });
    let route = one.route(collection, "/file")?.with(&FileParams { format, type_name })?;
    let output = match format {
        FileFormat::Auto | FileFormat::Original | FileFormat::Pprof => {
            return client.save(route, output.as_deref()).await;
        }
        FileFormat::Flamegraph => file_if_terminal(output, "flamegraph", "svg"),
        FileFormat::Callgraph => file_if_terminal(output, "callgraph", "svg"),
        FileFormat::Text | FileFormat::Folded => output,
    };
    let answer = client.get(route).await?;
    remark(&answer.notes());
    if format != FileFormat::Text || output.is_some() {
        return write(output.as_deref(), answer.body);
    }
    // A goroutine dump is the target's own text, and must not steer the terminal.
    let is_unsafe = |c: char| c.is_control() && !"\t\r\n".contains(c);
    write(None, String::from_utf8_lossy(&answer.body).replace(is_unsafe, "\u{fffd}"))
}

pub async fn download(client: &Client, collection: &str, args: DownloadArgs) -> anyhow::Result<()> {
    let DownloadArgs { one, output } = args;
    let pick = one.pick.parse().map_err(anyhow::Error::msg)?;
    let is_one = pick.instances.len() == 1 && pick.kinds.len() == 1;
    let rest = if is_one && extension(output.as_deref()) != "zip" { "/file" } else { "/download" };
    client.save(one.route(collection, rest)?, output.as_deref()).await
}
