// What the overview says first: raised alerts, and the weightiest finding. Often nothing.
import { formatOf, printable, titled } from "../format";
import { Badge, Link, Name } from "../parts/basics";
import { byUrgency, isRaised, useAlerts } from "./alerts";
import { useWhy } from "./findings";

const SHOWN = 3;

function More({ count, page }: { count: number; page: string }) {
  return <Link to={{ page }}>{count > SHOWN ? `All ${count} ${page}` : titled(page)} →</Link>;
}

export function Attention() {
  const alerts = byUrgency(useAlerts().data?.alerts.filter(isRaised) ?? []);
  const findings = useWhy().data?.findings ?? [];
  if (!alerts.length && !findings.length) return null;
  return (
    <ul class="card attention" aria-label="Needs attention">
      {alerts.slice(0, SHOWN).map(({ name, state, metric, value, threshold, labels }, i) => (
        <li key={i}>
          <Badge tone={state === "firing" ? "bad" : "warn"}>Alert {state}</Badge>
          <p>
            <b>
              <Name of={name} />
            </b>{" "}
            {printable(metric)}{" "}
            {value == null
              ? "has no recent value"
              : `is ${formatOf(metric)(value)} against ${formatOf(metric)(threshold)}`}
            {Object.entries(labels ?? {}).map(([label, text]) => printable(`, ${label} ${text}`))}
          </p>
          {i === 0 && <More count={alerts.length} page="alerts" />}
        </li>
      ))}
      {findings.slice(0, SHOWN).map(({ cause, workflow, evidence }, i) => (
        <li key={`finding ${i}`}>
          <Badge tone="warn">{titled(cause)}</Badge>
          <p>
            <b>
              <Name of={workflow} />
            </b>{" "}
            {printable(evidence)}
          </p>
          {i === 0 && <More count={findings.length} page="findings" />}
        </li>
      ))}
    </ul>
  );
}
