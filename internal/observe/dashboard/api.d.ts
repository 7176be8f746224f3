// The JSON that the page reads. TestPageTypesMatchTheRoutes holds these fields to the Go types.

export interface Overview {
  version: number;
  time: string;
  uptime_secs: number;
  token_exact: boolean;
  queued: number;
  held: Record<HoldReason, number>;
  replicas: Replicas | null;
  total: Span;
  series: Span[];
  workers: Worker[];
  classes: ClassShare[];
  tenants: Share[];
  groups: GroupShare[];
}

export interface Share {
  name: string;
  requests: number;
  failed: number;
  limited: number;
  prompt_tokens: number;
  output_tokens: number;
  hit_rate: HitRates;
  ttft_secs: Percentiles | null;
}

export interface ClassShare extends Share {
  waiting: number;
}

export interface GroupShare extends Share {
  workers: number;
  healthy: number;
}

export type HoldReason = "memory" | "running_answers" | "prefill_queue" | "higher_class" | "paused";

export interface Replicas {
  connected: boolean;
  peers: number;
}

export interface Span {
  end: string;
  secs: number;
  requests: number;
  failed: number;
  limited: number;
  bulk: number;
  hit_rate: HitRates;
  ttft_secs: Percentiles | null;
  latency_secs: Percentiles | null;
  held: number;
  forced: number;
  late: number;
  hold_secs: Percentiles | null;
}

export interface HitRates {
  reported: number | null;
  predicted: number | null;
}

export interface Percentiles {
  p50: number;
  p95: number;
  p99: number;
}

export interface Worker {
  url: string;
  model: string;
  group: string;
  role: string;
  sglang_version: string;
  status: "pending" | "healthy" | "unhealthy" | "cordoned" | "draining";
  reason: string;
  breaker: "closed" | "open" | "half_open";
  silent: boolean;
  refusing: boolean;
  paused: boolean;
  last_error: LastError | null;
  retry_at: string | null;
  open: number;
  others_open: number;
  load_unreadable: boolean;
  cached_tokens: number;
  capacity_tokens: number;
  reserved_tokens: number;
  index: Index;
  last_minute: Activity;
}

export interface LastError {
  text: string;
  at: string;
}

export interface Index {
  from_events: boolean;
  reason: string;
  renders_otherwise: string;
  expiries: number;
  batches: number;
  replayed: number;
  gaps: number;
  corrupt: number;
}

export interface Activity {
  requests: number;
  faults: number;
  hit_rate: HitRates;
  mean_ttft_secs: number | null;
}

export interface Causes {
  first_seen: number;
  evicted: number;
  routed_away: number;
  stale_index: number;
  volatile_prefix: number;
  reordered: number;
  dropped_turns: number;
  rewritten_history: number;
  lost_worker: number;
}

export type Cause = keyof Causes;

export interface Verdict {
  level: "trouble" | "improvable" | "unknown" | "fine";
  title: string;
  summary: string;
  troubles: Trouble[];
}

export interface Trouble {
  kind: string;
  model: string;
  workers: string[];
  title: string;
  summary: string;
  advice: string;
}

export interface Diagnosis {
  verdict: Verdict;
  findings: Finding[];
  window_secs: number;
  requests: number;
  prompt_tokens: number;
  uncached_tokens: number;
  causes: Causes;
  basis: "reported" | "predicted" | "mixed";
  hit_rate: Attainable;
  bottleneck: Bottleneck;
  models: Model[];
}

export interface Attainable {
  attainable: number | null;
}

export interface Model {
  model: string;
  cache_sizes: CacheSize[];
  bottleneck: Bottleneck;
}

export interface CacheSize {
  scale: number;
  tokens: number;
  hit_rate: number;
}

export interface Finding {
  cause: Cause;
  model: string;
  share: number;
  summary: string;
  advice: string;
}

export interface Bottleneck {
  kind: "unknown" | "none" | "prefill" | "cache_misses" | "decode_contention" | "kv_headroom" | "slow_worker" | "holding" | "admission";
  model: string;
  summary: string;
  evidence: string[];
  advice: string;
}

export interface Requests {
  requests: Explanation[];
}

export interface Explanation {
  id: string;
  client: string;
  arrived: string;
  model: string;
  route: string;
  status: number;
  failure?: string;
  failure_text?: string;
  policy: string;
  class: string;
  group?: string;
  worker: string;
  attempts: number;
  attempt_log: Attempt[];
  ttft_secs: number | null;
  duration_secs: number;
  hold_secs: number;
  hold_reason?: HoldReason;
  prompt_tokens: number;
  predicted_tokens: number;
  cached_tokens: number;
  basis: "reported" | "predicted";
  causes: Causes;
  cause: Cause | "";
  eligible: number;
  candidates: Candidate[];
  left_out: number;
  exclusions: Exclusion[];
  summary: string;
}

export interface Attempt {
  number: number;
  worker: string;
  role: string;
  failed: boolean;
  outcome: string;
  began_secs: number;
  duration_secs: number;
}

export interface Exclusion {
  worker: string;
  matched_tokens: number;
  reason_text: string;
}

export interface Candidate {
  worker: string;
  chosen: boolean;
  matched_tokens: number;
  open: number;
  queued_tokens: number;
  running_tokens: number;
  capacity_tokens: number;
  cost_secs: number | null;
}

export interface Experiments {
  policy: string;
  configured_policy: string;
  experiments: Experiment[];
  warnings: string[];
}

export interface Experiment {
  id: string;
  control: string;
  candidate: string;
  label?: string;
  alias?: string;
  candidate_share?: number;
  period_secs: number;
  washout_secs: number;
  pairs: number;
  ttft_slo_secs: number;
  status: "running" | "finished" | "stopped";
  winner: string | null;
  reason: string;
  guardrail?: string;
  started_at: string;
  ends_at: string;
  current: Current | null;
  pairs_measured: number;
  requests: number;
  latency_of: "first_token" | "whole_reply";
  differences: Differences;
  promotion: Promotion | null;
  warnings: string[];
}

export interface Current {
  phase: "washout" | "measuring" | "settling";
  pair?: number;
  arm?: string;
  policy?: string;
}

export interface Differences {
  within_limit: Difference | null;
  p95_latency_change: Difference | null;
  hit_rate: Difference | null;
  throughput: Difference | null;
}

export interface Difference {
  control: number;
  candidate: number;
  difference: number;
  low: number | null;
  high: number | null;
}

export interface Promotion {
  policy: string;
  at: string;
  ended: boolean;
}
