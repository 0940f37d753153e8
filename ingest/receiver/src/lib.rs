//! The routes that change something: pushed profiles onto the bus; imports, symbols, deletions, settings and
//! captures into the store.
//! Agents get their orders here too.

mod budget;
mod census;
mod control;
mod deletions;
mod imports;
mod intake;
mod mutes;
mod ngm;
mod otlp;
mod pins;
mod plan;
mod pyroscope;
mod routes;
mod rule_captures;
mod submission;
mod symbols;
mod uploads;

use std::sync::Arc;

pub use control::Control;
pub use deletions::{DeleteReport, DeleteRequest, DeletedGroup};
use flamelake_bus::Publisher;
use flamelake_http::Routes;
pub use ngm::ngm_router;
pub use otlp::grpc_status;
pub use pins::PinRequest;
pub use plan::CaptureRequest;
pub use routes::control_router;
pub use submission::{DryRun, FileParams, ImportReport, Receipt, ReceivedType};
pub use symbols::{CONVERTER_COMMAND, run_as_converter};

pub fn router(publisher: Arc<dyn Publisher>, control: Arc<Control>) -> Routes {
    let intake = Arc::new(intake::Intake::new(publisher, control.clone()));
    let foreign = pyroscope::router().merge(otlp::router());
    uploads::router().merge(foreign).with_state(intake).merge(control_router(control))
}
