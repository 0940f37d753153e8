//! How a share travels within a plan. No IO.

use std::fmt;
use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalExprNode;
use flamelake_api::query::StackFilter;
use flamelake_engine::Scope;
use flamelake_engine::plan::columns::LABEL_SETS;
use flamelake_engine::plan::reduce::Plan;
use flamelake_engine::plan::share::ShareExec;
use flamelake_engine::sample_filter::SampleFilter;
use flamelake_engine::spread::{BlockAssignment, Job};
use flamelake_model::Selector;
use flamelake_store::symbols::SymbolSet;
use prost::Message;
use serde::{Deserialize, Serialize};

/// With what a decoded share reads through.
pub struct Codec(pub Scope);

#[derive(Serialize, Deserialize)]
struct Share {
    job: Job,
    selector: String,
    stacks: StackFilter,
    condition: Option<Vec<u8>>,
    assignments: Vec<BlockAssignment>,
    symbols: SymbolSet,
    partitions: usize,
}

fn unsound(error: impl fmt::Display) -> DataFusionError {
    internal_datafusion_err!("a share cannot be sent: {error}")
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Plan,
        out: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let exec = node.downcast_ref::<ShareExec>().ok_or_else(|| unsound(node.name()))?;
        let ShareExec { job, filter, assignments, partitions, .. } = exec.clone();
        let condition = filter
            .condition
            .map(|condition| serialize_physical_expr(&condition, self))
            .transpose()?;
        let share = Share {
            job,
            selector: Selector { matchers: filter.matchers }.to_string(),
            stacks: filter.stacks,
            condition: condition.map(|condition| condition.encode_to_vec()),
            assignments,
            symbols: exec.symbols(),
            partitions,
        };
        serde_json::to_writer(out, &share).map_err(unsound)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let Share { job, selector, stacks, condition, assignments, symbols, partitions } =
            serde_json::from_slice(bytes).map_err(unsound)?;
        let condition = condition.map(|bytes| {
            parse_physical_expr(
                &PhysicalExprNode::decode(&*bytes).map_err(unsound)?,
                context,
                &LABEL_SETS,
                self,
            )
        });
        let Selector { matchers } = selector.parse().map_err(unsound)?;
        let filter = SampleFilter { matchers, stacks, condition: condition.transpose()? };
        let scope = self.0.with_symbols(symbols);
        Ok(Arc::new(ShareExec::new(&scope, job, filter, assignments, partitions.max(1))))
    }
}
