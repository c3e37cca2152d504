// What the routes that manage things answer, and how to call them: see docs/reference/http.md.
import { request } from "./api";
import type { Row } from "./data";
import type { Amount } from "./format";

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

/** `changed` is false where the action found nothing to do. */
export async function send<T>(method: string, path: string, body?: unknown, key?: string) {
  const response = await request(path, { method, body: JSON.stringify(body) }, key);
  const changed = response.headers.get("x-pacer-changed") !== "false";
  return { changed, answer: (await response.json()) as T };
}

/** The first lines of a stream, which may be far too long to hold. */
export async function firstLines(response: Response, most: number): Promise<string[]> {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  const lines: string[] = [];
  for (let rest = ""; reader && lines.length < most;) {
    const { done, value } = await reader.read();
    if (done) break;
    const pieces = (rest + value).split("\n");
    rest = pieces.pop() ?? "";
    lines.push(...pieces);
  }
  await reader?.cancel();
  return lines.slice(0, most);
}
