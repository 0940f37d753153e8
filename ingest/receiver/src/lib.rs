//! The routes that change something: profiles onto the bus, settings and captures into the catalog.
//! Agents get their orders here too.

mod control;
mod ngm;
mod plan;
mod routes;
mod submission;
mod uploads;

use std::sync::Arc;

pub use control::Control;
use flamelake_bus::Publisher;
pub use ngm::ngm_router;
pub use plan::CaptureRequest;
pub use routes::control_router;
pub use submission::{FileParams, Receipt, ReceivedType, refusal};
use utoipa_axum::router::OpenApiRouter;

pub fn router(publisher: Arc<dyn Publisher>, control: Arc<Control>) -> OpenApiRouter {
    uploads::router(publisher, control.clone()).merge(control_router(control))
}
