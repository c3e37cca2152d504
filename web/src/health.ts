// How a workflow stands against its budget, and since when.
import type { Alert } from "./alerts";
import { figure, type Row, type Series, type Workflow } from "./data";

/** Without an error budget, a workflow is judged as its p95 figures are. */
const USUAL_ERROR_BUDGET = 0.05;

/** Misses are over after a few steps without any, which must last for longer if they have no
 * traffic. The last seconds prove nothing, as only what was quick has ended in them. */
const CALM_STEPS = 3;
const CALM_MS = 30_000;
const IDLE_MS = 300_000;

/** The worst first. */
export const STATES = [
  "Mostly refused",
  "Over budget",
  "Alert firing",
  "Near limit",
  "On budget",
  "Not judged",
  "Idle",
] as const;
export type State = (typeof STATES)[number];

export const rankOf = (state: State) => STATES.indexOf(state);
export const isBad = (state: State) => rankOf(state) <= rankOf("Alert firing");
const errorBudgetOf = (budget?: Workflow) => budget?.error_budget ?? USUAL_ERROR_BUDGET;

function stateOfRow(row: Row | undefined, budget?: Workflow): State {
  const attainment = figure(row, "attainment");
  if ((figure(row, "refusal_rate") ?? 0) > 0.5) return "Mostly refused";
  if (attainment == null) return row?.calls ? "Not judged" : "Idle";
  const spent = figure(row, "burn_rate") ?? (1 - attainment) / errorBudgetOf(budget);
  return spent > 1 + 1e-6 ? "Over budget" : spent > 0.5 ? "Near limit" : "On budget";
}

/** A long range can hide an incident of the last minutes, so a firing alert counts too. */
export function stateOf(row: Row | undefined, budget: Workflow | undefined, alerts: Alert[]) {
  const state = stateOfRow(row, budget);
  return !isBad(state) && alerts.some(({ state }) => state === "firing") ? "Alert firing" : state;
}

/** One step of a series. */
export interface Step {
  time: number;
  offered: number;
  missed: number;
}

export interface Health {
  workflow: string | null;
  budget?: Workflow;
  calls?: Row;
  alerts: Alert[];
  state: State;
  /** What the state rests on: its runs, which are what users wait for, unless its calls do worse. */
  unit: "run" | "call";
  row?: Row;
  steps: Step[];
  stepMs: number;
}

export interface Figures {
  row?: Row;
  series?: Series;
}

function stepsOf(series: Series | undefined, workflow: string | null): Step[] {
  return (series?.points ?? []).map(({ time, rows }) => {
    const row = rows?.find((each) => each.workflow === workflow);
    const offered = figure(row, "offered") ?? 0;
    const missed = Math.round(offered * (1 - (figure(row, "attainment") ?? 1)));
    return { time: Date.parse(time), offered, missed };
  });
}

export function healthOf(
  of: { workflow: string | null; budget?: Workflow; alerts: Alert[] },
  calls: Figures,
  runs: Figures,
): Health {
  const rank = ({ row }: Figures) => rankOf(stateOfRow(row, of.budget));
  const isByRuns = !!runs.row && rank(runs) <= rank(calls);
  const { row, series } = isByRuns ? runs : calls;
  return {
    ...of,
    calls: calls.row,
    state: stateOf(row, of.budget, of.alerts),
    unit: isByRuns ? "run" : "call",
    row,
    steps: stepsOf(series, of.workflow),
    stepMs: (series?.step_s ?? 0) * 1000,
  };
}

export interface Stretch {
  from: number;
  /** Null if nothing since shows that it is over. */
  to: number | null;
}

/** The steps in a row that hold the most misses beyond what is usual. A lone miss long before an
 * incident is so not taken for its start, nor a few good calls in it for its end. */
export function worstStretch({ steps, stepMs, budget }: Health): Stretch | null {
  const sum = (part: Step[], of: keyof Step) => part.reduce((all, step) => all + step[of], 0);
  const usual = Math.max(errorBudgetOf(budget), sum(steps, "missed") / sum(steps, "offered") / 2);
  let best = { excess: 0, from: 0, last: 0 };
  let [excess, from] = [0, 0];
  steps.forEach(({ time, offered, missed }, last) => {
    if (excess <= 0) [excess, from] = [0, time];
    excess += missed - usual * offered;
    if (excess > best.excess) best = { excess, from, last };
  });
  if (!best.excess) return null;
  const after = steps.slice(best.last + 1);
  const isBusy = after.filter(({ offered }) => offered).length >= CALM_STEPS;
  const isOver = after.length >= CALM_STEPS && after.length * stepMs > (isBusy ? CALM_MS : IDLE_MS);
  return { from: best.from, to: isOver ? (steps[best.last]?.time ?? 0) + stepMs : null };
}
