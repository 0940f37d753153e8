//! What V8 writes for Node, Deno and Chrome: `.cpuprofile`, `.heapprofile`, and the CPU profiles in a
//! trace from Chrome's Performance panel.

mod cpu;
mod nested;
mod trace;

pub(crate) use cpu::CpuProfile;
use flamelake_model::Frame;
use flamelake_model::frame::base_name;
use flamelake_model::profile::ProfileError;
pub(crate) use nested::HeapProfile;
use serde::Deserialize;

use crate::common::stack_sums::{StackId, StackSums, frame_at};

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CallFrame {
    function_name: String,
    url: String,
    /// Where the function starts, from zero.
    line_number: Option<i64>,
}

impl CallFrame {
    fn frame(&self) -> Frame {
        let file = self.url.strip_prefix("file://").unwrap_or(&self.url);
        let line = self.line_number.map_or(0, |line| line.saturating_add(1));
        match (self.function_name.as_str(), base_name(file)) {
            ("", "") => frame_at("(anonymous)", file, line),
            // Functions are merged by name, and most of a script's have none.
            ("", script) => frame_at(&format!("(anonymous {script}:{line})"), file, line),
            (name, _) => frame_at(name, file, line),
        }
    }

    fn called_by(
        &self,
        caller: StackId,
        sums: &mut StackSums<Self>,
    ) -> Result<StackId, ProfileError> {
        match self.function_name.as_str() {
            "(root)" => Ok(caller),
            _ => sums.call(caller, self.clone(), || self.frame()),
        }
    }
}
