// What `pacer why` finds, and the links that lead on from a finding.
import { useData } from "./api";
import type { Row } from "./data";
import type { Amount } from "./format";
import { type Params, pick, windowOf } from "./place";

export interface Fix {
  change: string;
  config: string | null;
  replicas: { upstream: string; count: number } | null;
  gain: string;
  price: string;
}

export interface Example {
  request_id: string | null;
  run: string | null;
  tenant: string | null;
  time: string;
  total_ms: Amount;
}

export interface Finding {
  cause: string;
  workflow: string;
  view: string;
  from: string;
  to: string;
  ongoing: boolean;
  summary: string;
  evidence: string;
  affected: string;
  added_ms: Amount;
  added_usd: Amount;
  usual: Row | null;
  suspect: Row | null;
  examples: Example[];
  filter: Params;
  tool: { name: string; usual_ms: Amount; suspect_ms: number } | null;
  replayable: boolean;
  replay: { from: string; to: string } | null;
  fixes: Fix[];
  dropped: { change: string; outcome: string; reason: string }[];
  untried: string | null;
  check: string;
}

export interface Why {
  verdict: string;
  summary: string;
  findings: Finding[];
}

/** Fixes take replays, so only a page that shows them asks for them. No scope, no question. */
export function useWhy(scope: Params | null, fixes: "on" | "off" = "off", held = false) {
  const params = { ...windowOf(scope ?? {}), ...pick(scope ?? {}, ["workflow"]), fixes };
  return useData<Why>(scope && "why", params, held);
}

export const keyOf = ({ workflow, view, cause }: Finding) => `${cause} ${view} ${workflow}`;

/** The calls or runs that it is about, in its own period. */
export function toAffected(finding: Finding, page: Params): Params {
  const { workflow, view, from, to, ongoing, tool, filter } = finding;
  const scope = { workflow, since: null, from, to: ongoing ? page.to : to };
  if (view !== "feature") return { page: "calls", ...scope, ...filter, order: "slowest" };
  if (!tool) return { page: "runs", ...scope, order: "slowest" };
  const slow = Math.floor(((tool.usual_ms ?? 0) + tool.suspect_ms) / 2);
  return { page: "runs", ...scope, step: tool.name, step_over_ms: String(slow) };
}

/** A replay of its period, with the fix if there is one. */
export function toWhatIf(finding: Finding, fix?: Fix): Params {
  const { from, to } = finding.replay ?? finding;
  const replicas = fix?.replicas && `${fix.replicas.upstream}=${fix.replicas.count}`;
  const scope = { workflow: finding.workflow, since: null, from, to };
  return { page: "whatif", ...scope, change: fix?.config, replicas };
}
