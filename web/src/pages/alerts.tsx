import { useData } from "../api";
import type { Row } from "../data";
import { type Amount, brief, duration, formatOf, moment, printable, titled } from "../format";
import { Await, Badge, Card, Empty, Name, type Tone } from "../parts/basics";
import { type Column, figureColumn, Table } from "../parts/table";

export interface Alert extends Row {
  name: string;
  metric: string;
  state: string;
  labels: Row | null;
  value: Amount;
  threshold: Amount;
  direction: string;
  since: string | null;
  window_s: number;
}

/** The most urgent first. */
const TONES = new Map<string, Tone>([
  ["firing", "bad"],
  ["pending", "warn"],
  ["resolved", "good"],
  ["ok", "good"],
]);
const urgency = ({ state }: Alert) => [...TONES.keys()].indexOf(state);
export const isRaised = ({ state }: Alert) => state === "firing" || state === "pending";
export const byUrgency = (alerts: Alert[]) => [...alerts].sort((a, b) => urgency(a) - urgency(b));
export const useAlerts = () => useData<{ alerts: Alert[]; stale: boolean }>("alerts");

function Subject({ labels }: { labels: Row | null }) {
  const pairs = Object.entries(labels ?? {}).map(([name, value]) => (
    <span key={name}>
      <span class="faint">{name}</span> <Name of={value == null ? null : String(value)} />
    </span>
  ));
  return <span class="badges">{pairs.length ? pairs : <span class="faint">all calls</span>}</span>;
}

function Condition({ alert: { metric, direction, threshold, window_s } }: { alert: Alert }) {
  const limit = threshold == null ? "its baseline" : brief(formatOf(metric)(threshold));
  return (
    <>
      <code>{printable(metric)}</code> {direction} {limit}{" "}
      <span class="faint">over {brief(duration(window_s * 1000)).replace(/00[sm]$/, "")}</span>
    </>
  );
}

const COLUMNS: Column<Alert>[] = [
  { title: "Alert", cell: ({ name }) => <Name of={name} /> },
  {
    title: "State",
    cell: ({ state }) => (
      <Badge tone={TONES.get(state) ?? "plain"}>{state === "ok" ? "OK" : titled(state)}</Badge>
    ),
  },
  { title: "For", class: "whole", cell: ({ labels }) => <Subject labels={labels} /> },
  { title: "Condition", class: "whole", cell: (alert) => <Condition alert={alert} /> },
  {
    title: "Now",
    class: "number",
    cell: (alert) => (
      <span class={isRaised(alert) ? "bad" : ""}>{formatOf(alert.metric)(alert.value)}</span>
    ),
  },
  { ...figureColumn("Calls", "calls"), sort: undefined },
  { title: "Since", class: "number", cell: ({ since }) => moment(since) },
];

function AlertTable({ alerts }: { alerts: Alert[] }) {
  const keyOf = ({ name, labels }: Alert) => [name, labels];
  return <Table rows={byUrgency(alerts)} columns={COLUMNS} keyOf={keyOf} tiles />;
}

function NoAlerts() {
  return (
    <Empty title="No alert is set">
      <p>Add one to the configuration file, and reload it:</p>
      <pre>{"alerts:\n  - {name: slow_start, metric: ttft_ms.p95, above: 3000, for: 10m}"}</pre>
    </Empty>
  );
}

export function Alerts() {
  return (
    <Card title="All alerts" note="the most urgent first">
      <Await for={useAlerts()}>
        {({ alerts, stale }) => (
          <>
            {stale && <p class="notice">These states are old: the stored data cannot be read.</p>}
            {alerts.length ? <AlertTable alerts={alerts} /> : <NoAlerts />}
          </>
        )}
      </Await>
    </Card>
  );
}
