// The HTTP API's replies, as far as the UI reads them. /api/v1/openapi.json describes each field.

/** RFC 3339. */
export type Time = string;
export type Labels = Record<string, string>;

export interface Summary {
  type: string;
  unit: string;
  kind: "delta" | "gauge" | "cumulative" | null;
  oldest: Time | null;
  newest: Time | null;
  profiles: number;
  instances: number;
  profiled_seconds: number | null;
  total: number | null;
  rate: number | null;
  rate_unit: string;
  notes: string[];
}

export interface FlameNode {
  id: string;
  level: number;
  name: string;
  self: number;
  total: number;
  base_self?: number;
  base_total?: number;
  other?: boolean;
  width: number;
}

export interface Basis {
  rates: boolean;
  unit: string;
  base_factor: number;
  factor: number;
}

/** With `base` and `basis` it is a comparison. */
export interface FlameGraph {
  summary: Summary;
  nodes: FlameNode[];
  base?: Summary;
  basis?: Basis;
}

export interface TopRow {
  function: string;
  file: string | null;
  line: number | null;
  self: number;
  total: number;
  self_share: number;
  total_share: number;
}

export interface Top {
  summary: Summary;
  rows: TopRow[];
}

export interface DiffRow {
  function: string;
  base_self: number;
  base_total: number;
  self: number;
  total: number;
  self_change: number;
  total_change: number;
}

export interface Diff {
  base: Summary;
  summary: Summary;
  basis: Basis;
  rows: DiffRow[];
}

export interface CallGraph {
  summary: Summary;
  functions: number;
  nodes: TopRow[];
  edges: { caller: number; callee: number; value: number; share: number; residual: boolean }[];
}

export interface SeriesEvent {
  time: Time;
  kind: "failure" | "restart";
  count: number;
  instances: string[];
  message: string | null;
}

export interface TimeSeries {
  summary: Summary;
  step_seconds: number;
  series: { labels: Labels; points: { time: Time; value: number; rate: number | null }[] }[];
  events: SeriesEvent[];
}

export interface LabelList {
  types: string[];
  labels: Record<string, string[]>;
  sample_labels: string[];
}

export interface ServiceStatus {
  service: string;
  oldest: Time;
  newest: Time;
  stored_bytes: number;
  types: string[];
}

export interface Status {
  profiles: number;
  set_aside_records: number;
  gaps: unknown[];
  services: ServiceStatus[];
  warnings: string[];
}

export interface TargetId {
  cluster: string;
  service: string;
  instance: string;
}

export type Health = "up" | "failing" | "down" | "paused" | "pending" | "unknown";

export interface Target extends TargetId {
  labels: Labels;
  url: string;
  health: Health;
  reason: string | null;
  last_success: Time | null;
  last_error: { time: Time; kind: string; message: string } | null;
  last_restart: Time | null;
}

export interface Agent {
  agent: string;
  last_report: Time;
  silent: boolean;
  takes_orders: boolean;
  targets: number;
  problems: { source: string; message: string }[];
}

export interface TargetList {
  targets: Target[];
  agents: Agent[];
  last_batch: { stored: Time; lag_seconds: number } | null;
}

export type TaskState = "running" | "finished" | "failed" | "not_applicable" | "cancelled";
export type GroupState = "running" | "finished" | "finished_with_errors" | "failed" | "cancelled";

export interface TaskProfile {
  profile_id: string;
  type: string;
  unit: string;
  total: number;
  time: Time;
}

export interface Task extends TargetId {
  kind: string;
  state: TaskState;
  progress: number;
  error: string | null;
  profiles: TaskProfile[];
}

interface Group {
  state: GroupState;
  instances: Record<string, number>;
  tally: Record<TaskState, number>;
}

export interface Capture extends Group {
  id: string;
  requested: Time;
  duration_seconds: number;
  kinds: string[];
  progress: number;
  stored_bytes: number;
}

export interface Round extends Group {
  round: number;
  time: Time;
  interval_seconds: number;
  duration_seconds: number | null;
}

export type WithTasks<T> = T & { tasks: Task[] };

export interface Settings {
  enabled: boolean;
  interval_seconds: number;
  duration_seconds: number;
  retention_seconds: number;
  budget_bytes: number;
  tiflash: boolean;
}

export interface SettingsStatus extends Settings {
  usage: {
    stored_bytes: number;
    kept_bytes: number;
    oldest: Time | null;
    bytes_per_day: number | null;
    provisional: boolean;
  };
  notes: string[];
}

export interface DeleteRequest {
  ids?: string[];
  select?: string;
  from?: string | null;
  to?: string | null;
}

export interface DeleteReport {
  select: string;
  from: Time | null;
  to: Time | null;
  profiles: number;
  groups: { service: string; source: string; profiles: number; pinned: number; oldest: Time; newest: Time }[];
}

export interface ImportReport {
  imported: Receipt[];
  refused: { name: string; message: string }[];
}

export interface Receipt {
  name: string | null;
  profile_id: string;
  service: string;
  types: { type: string; unit: string; kind: string; total: number }[];
}

export interface Finding {
  function: string | null;
  scope: "self" | "total";
  type: string;
  service: string | null;
  instance: string | null;
  base: number;
  now: number;
  unit: string;
  change: number;
  low: number;
  high: number;
  change_unit: string;
  share: number;
  time: Time | null;
  note: string;
  stack: string[];
  link: string;
}

export interface Findings {
  summary: Summary;
  outcome: "nothing" | "found" | "not_enough_evidence";
  verdict: string;
  findings: Finding[];
}

export interface Pin {
  id: string;
  note: string;
  select: string;
  from: Time;
  to: Time;
}
