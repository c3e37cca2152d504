import { type Alert, concerns, isRaised, scopeOf, useAlerts } from "../alerts";
import { formatOf, moment, titled } from "../format";
import { AlertState, Condition, Scope } from "../parts/alert";
import { Await, Card, Empty, Link, Name } from "../parts/basics";
import { type Column, Table } from "../parts/table";
import { type Params, pick, place } from "../place";
import { useWhy } from "../why";

/** From the start of the earliest window that raised one of them. */
function periodOf(raised: Alert[]): Params | null {
  const starts = raised.map(({ began, window_s }) => Date.parse(began ?? "") - window_s * 1000);
  const from = Math.min(...starts.filter(Number.isFinite));
  return Number.isFinite(from)
    ? { since: null, from: new Date(from).toISOString(), to: null }
    : null;
}

function AlertTable({ alerts }: { alerts: Alert[] }) {
  const period = periodOf(alerts.filter(isRaised));
  const findings = useWhy(period).data?.findings;
  const cause = (alert: Alert) => {
    if (!isRaised(alert) || !findings) return null;
    const found = findings.find(({ workflow }) => concerns(alert, "workflow", workflow));
    const [only, other] = scopeOf(alert, "workflow");
    const workflow = found?.workflow ?? (other ? null : only);
    return (
      <Link to={{ page: "findings", ...period, workflow }}>
        {found ? titled(found.cause) : "None found yet"} →
      </Link>
    );
  };
  const columns: Column<Alert>[] = [
    { title: "Alert", cell: ({ name }) => <Name of={name} /> },
    { title: "State", cell: (alert) => <AlertState alert={alert} /> },
    { title: "For", class: "whole prose", cell: (alert) => <Scope alert={alert} /> },
    { title: "Condition", class: "whole prose", cell: (alert) => <Condition alert={alert} /> },
    {
      title: "Now",
      class: "number spaced",
      cell: (alert) => (
        <span class={isRaised(alert) ? "bad" : ""}>{formatOf(alert.metric)(alert.value)}</span>
      ),
    },
    {
      title: "Since",
      cell: (alert) => moment(isRaised(alert) ? (alert.began ?? alert.since) : alert.since),
    },
    { title: "Likely cause", class: "prose", cell: cause },
  ];
  return <Table rows={alerts} columns={columns} keyOf={({ name, labels }) => [name, labels]} />;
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
  const { loaded, alerts } = useAlerts(pick(place.use(), ["workflow"]));
  return (
    <Card title="All alerts" note="the most urgent first">
      <Await for={loaded}>
        {({ alerts: all, stale }) => (
          <>
            {stale && <p class="notice">These states are old: the stored data cannot be read.</p>}
            {alerts.length > 0 && <AlertTable alerts={alerts} />}
            {!alerts.length && all.length > 0 && <Empty title="No alert watches this workflow" />}
            {!all.length && <NoAlerts />}
          </>
        )}
      </Await>
    </Card>
  );
}
