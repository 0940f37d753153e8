//! Registers an address in PD as ng-monitoring's, which is how TiDB Dashboard finds that.

use std::time::Duration;

use anyhow::ensure;
use flamelake_model::UnixNanos;
use flamelake_model::fleet::Problem;
use serde_json::json;

use super::pd::{CallError, Member, Pd};

const PREFIX: &str = "/topology/ng-monitoring/";
/// Longer than a refresh that waits for a dead PD.
const LEASE: Duration = Duration::from_secs(90);
const LAST_CALL: Duration = Duration::from_secs(3);

pub(crate) struct Registration {
    /// `HOST:PORT`.
    address: String,
    since: Option<UnixNanos>,
}

impl Registration {
    pub fn new(address: String) -> anyhow::Result<Self> {
        ensure!(
            !address.starts_with("0.0.0.0:") && !address.starts_with("[::]:"),
            "--ngm-register needs the address at which PD reaches --ngm-listen, not {address}"
        );
        Ok(Self { address, since: None })
    }

    pub async fn renew(&mut self, pd: &Pd, now: UnixNanos) -> Option<Problem> {
        let message = match self.put(pd.member()?, now).await {
            Err(error) => format!("cannot register as ng-monitoring: {error}"),
            Ok(rival) => format!(
                "TiDB Dashboard will ask {}, since it takes the ng-monitoring whose address sorts \
                 first; give that one an advertise-address that sorts after {}",
                rival?, self.address
            ),
        };
        Some(Problem { source: pd.source(), message })
    }

    /// Gives the address that Dashboard prefers, if that is another.
    async fn put(&mut self, member: &Member, now: UnixNanos) -> Result<Option<String>, CallError> {
        let (host, port) = self.address.rsplit_once(':').unwrap_or_default();
        let info = json!({
            "git_hash": "",
            "ip": host.trim_matches(['[', ']']),
            "listening_port": port.parse::<u16>().unwrap_or_default(),
            "start_timestamp": self.since.get_or_insert(now).seconds(),
        });
        let key = |name| format!("{PREFIX}{}/{name}", self.address);
        let pairs = [(key("info"), info.to_string()), (key("ttl"), now.0.to_string())];
        member.put_for(LEASE, &pairs).await?;
        let keys = member.range(PREFIX).await?;
        let first = keys.iter().find_map(|(key, _)| key.strip_prefix(PREFIX)?.strip_suffix("/ttl"));
        Ok(first.filter(|first| *first != self.address).map(str::to_owned))
    }

    /// So that Dashboard goes back to the real one at once. Failing that, the lease runs out.
    pub async fn withdraw(self, pd: &Pd) {
        if let Some(member) = pd.member() {
            let own = format!("{PREFIX}{}/", self.address);
            let _ = tokio::time::timeout(LAST_CALL, member.delete(&own)).await;
        }
    }
}
