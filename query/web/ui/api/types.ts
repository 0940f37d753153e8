// The generated types under the UI's names, and the few that it puts together from them.

import type * as Api from "./generated";

export type * from "./generated";
export type {
  AgentStatus as Agent,
  BTreeMap as Labels,
  CaptureSummary as Capture,
  Event as SeriesEvent,
  RoundSummary as Round,
  TargetStatus as Target,
} from "./generated";

/** With a `basis` it is a comparison. */
export type AnyFlameGraph = Pick<Api.FlameGraph, "summary" | "nodes"> & Partial<Pick<Api.DiffFlameGraph, "basis">>;

export type WithTasks<T> = T & Pick<Api.CaptureDetail, "tasks">;
