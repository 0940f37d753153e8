// Generated from /api/v1/openapi.json by tests/api-types.spec.ts. Do not edit.

export type Time = string;
export type Finding = Estimate & {
  change_unit: string;
  function: string | null;
  instance: string | null;
  link: string;
  note: string;
  scope: Scope;
  service: string | null;
  share: number;
  stack: string[];
  time: Time | null;
  type: string;
  unit: string;
};
export type Scope = "self" | "total";
export type Outcome = "nothing" | "found" | "not_enough_evidence";
export type ErrorCode =
  "invalid" | "unauthenticated" | "permission_denied" | "not_found" | "busy" | "too_large" | "internal" | "unavailable";
export type Per = "instance" | "total";
export type Kind = "delta" | "gauge" | "cumulative";
export type CaptureDetail = CaptureSummary & {
  tasks: Task[];
};
export type Endpoint = "cpu" | "heap" | "mutex" | "block" | "goroutine" | "off_cpu";
export type GroupState = "running" | "finished" | "finished_with_errors" | "failed" | "cancelled";
export type Task = TargetId & {
  error: string | null;
  kind: Endpoint;
  labels: BTreeMap;
  profiles: TaskProfile[];
  progress: number;
  state: TaskState;
  waiting: string | null;
};
export type TaskState = "running" | "finished" | "failed" | "not_applicable" | "cancelled";
export type Deploy = Subject & {
  before: Evidence;
  id: string;
  is_final: boolean;
  judged_until: Time;
  label: string;
  link: string;
  previous: string;
  release: string;
  summary: string;
  time: Time;
  verdict: Verdict;
};
export type Verdict = "waiting" | "regressed" | "improved" | "unchanged" | "unknown";
export type EventKind = "failure" | "restart";
export type FindingKind = "deploy" | "onset" | "creep" | "leak" | "outlier";
export type FindingStatus = KeptFinding & {
  pinned: boolean;
  state: FindingState;
};
export type KeptFinding = Symptom & {
  first_seen: Time;
  id: string;
  last_seen: Time;
  muted: boolean;
  resolved: Time | null;
};
export type Symptom = Subject &
  Growth & {
    after: Evidence;
    before: Evidence;
    began: Time;
    function_share: number;
    functions: string[];
    instances: string[];
    is_self: boolean;
    kind: FindingKind;
    link: string;
    stack: string[];
    summary: string;
    type: string;
  };
export type FindingState = "open" | "muted" | "resolved";
export type Findings = Answer & {
  base: Summary | null;
  per: Per;
  question: Question;
  summary: Summary;
};
export type Question = "changes" | "onsets" | "leaks" | "outliers" | "gate";
export type Health = "up" | "failing" | "down" | "paused" | "pending" | "unknown";
export type Richness = "exports" | "functions" | "go_lines" | "lines";
export type RoundDetail = RoundSummary & {
  tasks: Task[];
};
export type SettingsStatus = Settings & {
  notes: string[];
  usage: Usage;
};
export type TargetStatus = TargetId & {
  agent: string;
  health: Health;
  labels: BTreeMap;
  last_error: LastError | null;
  last_restart: Time | null;
  last_success: Time | null;
  pushes: boolean;
  reason: string | null;
  url: string;
};

export interface Schemas {}
export interface AgentCounts {
  dropped: number;
  failures: number;
  records: number;
}
export interface AgentStatus {
  agent: string;
  counts: AgentCounts;
  interval_seconds: number;
  last_report: Time;
  problems: Problem[];
  silent: boolean;
  takes_orders: boolean;
  targets: number;
}
export interface Problem {
  message: string;
  source: string;
}
export interface Answer {
  findings: Finding[];
  not_judged: string[];
  outcome: Outcome;
  tested: number;
  verdict: string;
}
export interface Estimate {
  base: number;
  change: number;
  high: number;
  low: number;
  now: number;
}
export interface ApiError {
  code: ErrorCode;
  message: string;
}
export interface BTreeMap {
  [k: string]: string;
}
export interface Basis {
  base_factor: number;
  factor: number;
  per: Per;
  rates: boolean;
  unit: string;
}
export interface CallEdge {
  callee: number;
  caller: number;
  residual: boolean;
  share: number;
  value: number;
}
export interface CallGraph {
  calls: number;
  edges: CallEdge[];
  functions: number;
  nodes: CallNode[];
  summary: Summary;
}
export interface CallNode {
  file: string | null;
  function: string;
  line: number | null;
  self: number;
  self_share: number;
  total: number;
  total_share: number;
}
export interface Summary {
  failures: number;
  from: Time | null;
  history: HistoryUsed | null;
  instances: number;
  kind: Kind | null;
  mean_instances: number;
  newest: Time | null;
  notes: string[];
  oldest: Time | null;
  profiled_seconds: number | null;
  profiles: number;
  rate: number | null;
  rate_per_instance: number | null;
  rate_seconds: number | null;
  rate_unit: string;
  restarts: number;
  selector: string;
  to: Time | null;
  total: number | null;
  type: string;
  unit: string;
}
export interface HistoryUsed {
  error_bound: number;
  from: Time;
  hours: number;
  to: Time;
}
export interface CaptureSummary {
  deadline: Time;
  duration_seconds: number;
  goroutine_dump: boolean;
  id: string;
  instances: {
    [k: string]: number;
  };
  kinds: Endpoint[];
  progress: number;
  requested: Time;
  state: GroupState;
  stored_bytes: number;
  tally: Tally;
}
export interface Tally {
  cancelled: number;
  failed: number;
  finished: number;
  not_applicable: number;
  running: number;
}
export interface TargetId {
  cluster: string;
  instance: string;
  service: string;
}
export interface TaskProfile {
  duration_seconds: number;
  kind: Kind;
  profile_id: string;
  time: Time;
  total: number;
  type: string;
  unit: string;
}
export interface CaptureList {
  captures: CaptureSummary[];
  more: boolean;
}
export interface CaptureRequest {
  confirm?: boolean;
  duration_seconds?: number | null;
  goroutine_dump?: boolean;
  instances?: string[];
  kinds?: string[];
  select?: string | null;
  services?: string[];
}
export interface CodeUse {
  cores: number;
  monthly_cost: number | null;
  name: string;
  share: number;
}
export interface DeleteReport {
  deleted: boolean;
  from: Time | null;
  groups: DeletedGroup[];
  history: DeletedHistory[];
  profiles: number;
  select: string;
  to: Time | null;
}
export interface DeletedGroup {
  newest: Time;
  oldest: Time;
  pinned: number;
  profiles: number;
  service: string;
  source: string;
}
export interface DeletedHistory {
  hours: number;
  mixed_hours: number;
  service: string;
}
export interface DeleteRequest {
  dry_run?: boolean;
  from?: string | null;
  ids?: string[];
  select?: string | null;
  to?: string | null;
}
export interface Deleted {
  id: string;
}
export interface Subject {
  cluster: string;
  service: string;
  tenant: string;
}
export interface Evidence {
  from: Time;
  select: string;
  to: Time;
}
export interface DeployList {
  deploys: Deploy[];
}
export interface Diff {
  base: Summary;
  basis: Basis;
  functions: number;
  rows: DiffRow[];
  summary: Summary;
}
export interface DiffRow {
  base_self: number;
  base_total: number;
  file: string | null;
  function: string;
  line: number | null;
  self: number;
  self_change: number;
  total: number;
  total_change: number;
}
export interface DiffFlameGraph {
  base: Summary;
  basis: Basis;
  causes?: string[];
  nodes: FlameNode[];
  rows?: DiffRow[];
  summary: Summary;
}
export interface FlameNode {
  base_self?: number;
  base_total?: number;
  id: string;
  level: number;
  name: string;
  other?: boolean;
  self: number;
  total: number;
  width: number;
}
export interface Event {
  count: number;
  instances: string[];
  kind: EventKind;
  message: string | null;
  time: Time;
}
export interface FindingList {
  findings: FindingStatus[];
}
export interface Growth {
  change: number;
  high: number;
  low: number;
  share: number;
  unit: string;
}
export interface FlameGraph {
  nodes: FlameNode[];
  rows?: TopRow[];
  summary: Summary;
}
export interface TopRow {
  file: string | null;
  function: string;
  line: number | null;
  self: number;
  self_rate: number | null;
  self_share: number;
  total: number;
  total_rate: number | null;
  total_share: number;
}
export interface FunctionSource {
  files: SourceFile[];
  summary: Summary;
}
export interface SourceFile {
  lines: SourceLine[];
  note: string;
  path: string;
}
export interface SourceLine {
  number: number;
  self: number;
  text: string | null;
  total: number;
}
export interface ImportList {
  count: number;
  imports: ImportedFile[];
}
export interface ImportedFile {
  instance: string;
  name: string;
  profile_id: string;
  service: string;
  time: Time;
  time_substituted: boolean;
  types: ImportedType[];
}
export interface ImportedType {
  kind: Kind;
  total: number;
  type: string;
  unit: string;
}
export interface ImportReport {
  imported: Receipt[];
  refused: RefusedFile[];
}
export interface Receipt {
  instance: string;
  name: string | null;
  notes?: string[];
  profile_id: string;
  service: string;
  stored_before?: boolean;
  time: Time;
  time_substituted: boolean;
  types: ReceivedType[];
}
export interface ReceivedType {
  kind: Kind;
  total: number;
  type: string;
  unit: string;
}
export interface RefusedFile {
  message: string;
  name: string;
}
export interface LabelList {
  labels: {
    [k: string]: string[];
  };
  sample_labels: string[];
  types: string[];
}
export interface LastBatch {
  lag_seconds: number;
  stored: Time;
}
export interface LastError {
  kind: Endpoint;
  message: string;
  time: Time;
}
export interface Login {
  token: string;
}
export interface Offer {
  ids: string[];
  is_needed: boolean;
  richness: Richness;
}
export interface Offers {
  offers: Offer[];
}
export interface Overview {
  from: Time;
  functions: CodeUse[];
  libraries: CodeUse[];
  notes: string[];
  prices: Prices;
  services: ServiceUse[];
  step_seconds: number;
  to: Time;
  total: ServiceUse;
}
export interface Prices {
  core: number | null;
  currency: string;
  gb: number | null;
}
export interface ServiceUse {
  cores: ResourceUse | null;
  memory: ResourceUse | null;
  monthly_cost: number | null;
  service: string;
}
export interface ResourceUse {
  average: number;
  earlier: number | null;
  monthly_cost: number | null;
  trend: (number | null)[];
}
export interface Pin {
  created: Time;
  from: Time;
  id: string;
  note: string;
  select: string;
  to: Time;
}
export interface PinList {
  pins: Pin[];
}
export interface PinRequest {
  from?: string | null;
  note?: string | null;
  select?: string | null;
  to?: string | null;
}
export interface Point {
  profiles: number;
  rate: number | null;
  restarts: number;
  time: Time;
  value: number;
}
export interface RoundSummary {
  duration_seconds: number | null;
  instances: {
    [k: string]: number;
  };
  interval_seconds: number;
  round: number;
  state: GroupState;
  tally: Tally;
  time: Time;
}
export interface RoundList {
  more: boolean;
  rounds: RoundSummary[];
}
export interface Series {
  labels: {
    [k: string]: string;
  };
  points: Point[];
}
export interface ServiceStatus {
  failures: number;
  history_from: Time | null;
  history_to: Time | null;
  last_commit: number;
  newest: Time;
  newest_of_types: {
    [k: string]: Time;
  };
  oldest: Time;
  profiles: number;
  service: string;
  stored_bytes: number;
  types: string[];
}
export interface Settings {
  budget_bytes: number;
  duration_seconds: number;
  enabled: boolean;
  exclude: string[];
  history_seconds: number;
  interval_seconds: number;
  keep_originals_seconds: number;
  retention_seconds: number;
  tiflash: boolean;
  timeout_seconds: number;
}
export interface SettingsChange {
  budget_bytes?: number | null;
  duration_seconds?: number | null;
  enabled?: boolean | null;
  exclude?: string[] | null;
  history_seconds?: number | null;
  interval_seconds?: number | null;
  keep_originals_seconds?: number | null;
  retention_seconds?: number | null;
  tiflash?: boolean | null;
  timeout_seconds?: number | null;
}
export interface Usage {
  bytes_per_day: number | null;
  capture_bytes: number;
  continuous_bytes: number;
  history_bytes: number;
  history_from: Time | null;
  import_bytes: number;
  kept_bytes: number;
  oldest: Time | null;
  replaced_bytes: number;
  stored_bytes: number;
  symbol_bytes: number;
}
export interface Standing {
  may_administer: boolean;
  may_read: boolean;
  may_write: boolean;
  needs_token: boolean;
}
export interface Status {
  as_of: string;
  commits: number;
  failures: number;
  format: number;
  fresh_blocks: number;
  gaps: {}[];
  history_cut_at: Time | null;
  history_from: Time | null;
  history_to: Time | null;
  newest: Time | null;
  oldest: Time | null;
  profiles: number;
  replaced_bytes: number;
  samples: number;
  sealed_blocks: number;
  services: ServiceStatus[];
  set_aside_records: number;
  stored_bytes: number;
  warnings?: string[];
}
export interface StoredSymbols {
  bytes: number;
  ids: string[];
  name: string;
  richness: Richness;
  uploaded: Time;
}
export interface SymbolList {
  symbols: StoredSymbols[];
}
export interface SymbolReceipt {
  notes: string[];
  stored: StoredSymbols;
  stored_before: boolean;
}
export interface SymbolReport {
  binaries: SymbolReceipt[];
  refused: string[];
}
export interface TargetList {
  agents: AgentStatus[];
  last_batch: LastBatch | null;
  targets: TargetStatus[];
}
export interface TimeSeries {
  events: Event[];
  series: Series[];
  step_seconds: number;
  summary: Summary;
}
export interface Top {
  functions: number;
  rows: TopRow[];
  summary: Summary;
}
export interface UnnamedBinary {
  advice: string;
  build_id: string;
  path: string;
  self_share: number;
  total_share: number;
}
export interface UnnamedCode {
  binaries: UnnamedBinary[];
  summary: Summary;
}
export interface WantedOffers {
  wanted: boolean[];
}
