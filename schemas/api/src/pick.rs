//! Chooses among targets and kinds, for a capture and for its results alike. No IO.

use flamelake_model::{Endpoint, Origin, Selector};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct PickParams {
    /// Only these services, such as tikv (repeatable, or with commas)
    #[arg(long)]
    pub service: Vec<String>,
    /// Only these instances, such as 10.0.0.2:20160 (repeatable, or with commas)
    #[arg(long)]
    pub instance: Vec<String>,
    /// Only the instances that match, such as {cluster="prod", role="leader"}
    #[arg(long, value_name = "SELECTOR")]
    pub select: Option<String>,
    /// Only these kinds: cpu, heap, mutex, block, goroutine (repeatable, or with commas)
    #[arg(long)]
    pub kind: Vec<String>,
}

/// An empty list chooses all.
#[derive(Debug, Clone, Default)]
pub struct Pick {
    pub services: Vec<String>,
    pub instances: Vec<String>,
    pub selector: Selector,
    pub kinds: Vec<Endpoint>,
}

fn items(lists: &[String]) -> impl Iterator<Item = String> {
    let items = lists.iter().flat_map(|list| list.split(',')).map(str::trim);
    items.filter(|item| !item.is_empty()).map(str::to_owned)
}

impl PickParams {
    /// The error is for a person.
    pub fn parse(&self) -> Result<Pick, String> {
        let selector = self.select.as_deref().unwrap_or_default().trim().parse::<Selector>();
        Ok(Pick {
            services: items(&self.service).collect(),
            instances: items(&self.instance).collect(),
            selector: selector.map_err(|error| error.to_string())?,
            kinds: items(&self.kind).map(|kind| kind.parse()).collect::<Result<_, _>>()?,
        })
    }
}

fn allows<T: PartialEq>(list: &[T], item: &T) -> bool {
    list.is_empty() || list.contains(item)
}

impl Pick {
    pub fn has_service(&self, service: &str) -> bool {
        self.services.is_empty() || self.services.iter().any(|own| own == service)
    }

    pub fn has_target(&self, origin: &Origin) -> bool {
        self.has_service(&origin.service)
            && allows(&self.instances, &origin.instance)
            && self.selector.matches(origin)
    }

    pub fn has(&self, origin: &Origin, kind: Endpoint) -> bool {
        allows(&self.kinds, &kind) && self.has_target(origin)
    }
}
