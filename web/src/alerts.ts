// The alerts, and what each is about.
import { useData } from "./api";
import type { Row } from "./data";
import type { Amount } from "./format";
import { FILTERS, type Params } from "./place";

export interface Alert extends Row {
  name: string;
  metric: string;
  state: string;
  labels: Row | null;
  /** Those that it is kept to. None means all. */
  workflows: string[];
  tiers: string[];
  value: Amount;
  threshold: Amount;
  direction: string;
  /** When the threshold was first crossed, and when the state last changed. */
  began: string | null;
  since: string | null;
  window_s: number;
}

const URGENCY = ["firing", "pending", "resolved", "unknown", "ok"];

export const isRaised = ({ state }: Alert) => state === "firing" || state === "pending";

/** The values of a label that it is about. None means any. */
export function scopeOf(alert: Alert, name: string): string[] {
  if (alert.labels && name in alert.labels) return [String(alert.labels[name] ?? "")];
  return name === "workflow" ? alert.workflows : name === "tier" ? alert.tiers : [];
}

export function concerns(alert: Alert, name: string, value: string | null | undefined): boolean {
  const values = scopeOf(alert, name);
  return !value || !values.length || values.includes(value);
}

/** Those that the scope's filters let through, the most urgent first. */
export function useAlerts(scope: Params) {
  const loaded = useData<{ alerts: Alert[]; stale: boolean }>("alerts");
  const alerts = (loaded.data?.alerts ?? [])
    .filter((alert) => FILTERS.every((name) => concerns(alert, name, scope[name])))
    .sort((a, b) => URGENCY.indexOf(a.state) - URGENCY.indexOf(b.state));
  // One that began after the range has nothing to do with it.
  const isLater = ({ began }: Alert) => Date.parse(began ?? "") > Date.parse(scope.to ?? "");
  return { loaded, alerts, raised: alerts.filter((alert) => isRaised(alert) && !isLater(alert)) };
}

export const alertsOf = (alerts: Alert[], workflow: unknown) =>
  alerts.filter((alert) => scopeOf(alert, "workflow").includes(String(workflow)));
