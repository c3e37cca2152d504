// What the data API answers: see docs/reference/http.md.
import type { Amount } from "./format";

export type Row = Record<string, unknown>;

/** A column such as "goodput" or "ttft_ms.p95". */
export function figure(row: Row | undefined, column: string): number | null {
  const [name = "", part = ""] = column.split(".");
  const value = row?.[column] ?? (row?.[name] as Row | undefined)?.[part];
  return typeof value === "number" ? value : null;
}

export function label(row: Row, name: string): string | null {
  return row[name] == null ? null : String(row[name]);
}

export interface Report {
  window: { from: string; to: string; seconds: number; partial: boolean };
  total: Row;
  rows: Row[];
}

export interface Point {
  time: string;
  total: Row;
  rows?: Row[];
}

export interface Series {
  step_s: number;
  points: Point[];
}

export interface Distribution {
  n: number;
  p50: Amount;
  p95: Amount;
  p99: Amount;
  bins: { from: number; to: number; count: number }[];
}

export interface Workflow {
  name: string;
  in_file: boolean;
  class: string;
  models: string[];
  max_ttft_ms: Amount;
  max_tpot_ms: Amount;
  max_total_ms: Amount;
  max_input_tokens: Amount;
  max_output_tokens: Amount;
  error_budget: Amount;
  run_target_ms: Amount;
}

export interface Setup {
  workflows: Workflow[];
  models: string[];
  tiers: string[];
}

export interface Attempt {
  model: string | null;
  reason: string | null;
  outcome: string | null;
  start_ms: Amount;
  duration_ms: Amount;
  http_status: Amount;
  cost_usd: Amount;
}

export interface Trace extends Row {
  request_id: string;
  time: string;
  workflow: string | null;
  tenant: string | null;
  run: string | null;
  status: string;
  error_code: string | null;
  stages: Record<string, Amount>;
  total_ms: Amount;
  ttft_ms: Amount;
  attempts: Attempt[] | null;
  missed: string[] | null;
  within_budget: boolean;
  counted_apart: boolean;
}

export interface Run extends Row {
  id: string;
  tenant: string | null;
  workflow: string | null;
  time: string;
  state: string;
  success: boolean | null;
  within_budget: boolean | null;
  run_limit: string | null;
  target_ms: Amount;
  end_to_end_ms: Amount;
}

/** A page of calls, or of runs. */
export interface Listed {
  traces?: Trace[];
  runs?: Run[];
  /** `before` for the rest. */
  next: string | null;
  /** The search stopped early, and had got this far. */
  searched_from: string | null;
}

export interface Allowance {
  limit: number;
  used: number;
  remaining: number;
  resets_at?: string | null;
}
/** By the configuration's name for each limit. */
export type Allowances = Record<string, Allowance>;

export interface Standing extends Row {
  limits: Allowances;
  blocked_by: string | null;
}

export interface TenantUse extends Standing {
  tenant: string;
  tier: string;
  suspended: boolean;
}

export interface Limits {
  spend: Standing | null;
  tenants: TenantUse[];
  tenants_tracked: number;
  tenants_blocked: number;
}

export interface Plan {
  name: string;
  tier: string;
  suspended: boolean;
  /** Those that are stored for it, in place of the file's. */
  settings: Row & { per_user?: Row };
}

export interface Key {
  id: string;
  /** The secret, which only making and rotating give. */
  key?: string;
  name: string;
  tenant: string | null;
  workflows: string[] | null;
  admin: boolean;
  approver: boolean;
  manage: boolean;
  state: string;
  created_at: string;
  expires: string | null;
  overlap_ends_at: string | null;
}

export interface Job extends Row {
  id: string;
  batch?: string;
  state: string;
  workflow: string;
  tenant: string;
  total: number;
  done: number;
  failed: number;
  eta_s: Amount;
  waiting_on: string | null;
  expires_at: string | null;
  created_at: string;
  ended_at: string | null;
  error: { code: string; message: string } | null;
  summary: { succeeded: number; not_run: number; errors: Record<string, number> } | null;
  approval: {
    withheld: number;
    expires_at: string | null;
    decision: string | null;
    decided_by: string | null;
    reason: string | null;
  } | null;
}
