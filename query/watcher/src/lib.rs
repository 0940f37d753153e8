//! Looks for regressions unasked, keeps what it finds, and sends alerts. `docs/watching.md` has the method.
//!
//! The [`Lookout`] decides what to ask and when, and gives [`Report`]s. The [`ledger`] turns those into
//! a change of the catalog, in which one cause is one finding. The [`Courier`] sends what that owes.
//!
//! Invariant: what is in memory can be learnt again from the store, so any number of watchers may run.

mod asking;
mod causes;
mod checks;
mod delivery;
mod deploys;
mod evidence;
pub mod ledger;
mod lookout;
mod netting;
mod pace;
mod release_cost;
mod releases;
#[cfg(test)]
mod testing;
mod tracking;
mod watcher;
mod words;

pub use asking::Profiles;
pub use delivery::{Courier, Destination, Format};
pub use ledger::Report;
pub use lookout::Lookout;
pub use pace::Pace;
pub use watcher::Watcher;
