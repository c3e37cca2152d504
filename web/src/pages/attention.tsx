// What the overview says first: what is over budget, since when, and why.
import type { ComponentChildren } from "preact";

import { type Alert, concerns, scopeOf } from "../alerts";
import type { Loaded } from "../api";
import { figure } from "../data";
import { formatOf, moment, period, plural, printable, sentence, share, titled } from "../format";
import { type Health, isBad, worstStretch } from "../health";
import { AlertState, Condition, Scope } from "../parts/alert";
import { Badge, Card, Link, Name } from "../parts/basics";
import { Verdict } from "../parts/budget";
import { Cut } from "../parts/paging";
import { FILTERS, type Params } from "../place";
import { type Finding, keyOf, type Why } from "../why";

const SHOWN = 5;

function Raised({ alert, known }: { alert: Alert; known?: string }) {
  return (
    <div class="raised">
      <span class="faint">Alert</span> <Name of={alert.name} to={{ page: "alerts" }} />
      {alert.state === "pending" && " (pending)"}: <Condition alert={alert} />, now{" "}
      <b>{formatOf(alert.metric)(alert.value)}</b> {known && <Scope alert={alert} known={known} />}
    </div>
  );
}

function Item(props: { since: string; why: ComponentChildren; children: ComponentChildren }) {
  return (
    <li>
      <div>{props.children}</div>
      <div class="since">{props.since}</div>
      {props.why}
    </li>
  );
}

/** `otherwise` leads to examples where no cause is known. */
function Cause(props: { finding?: Finding; unknown: string; otherwise: [Params, string] }) {
  const { finding, otherwise } = props;
  if (!finding)
    return (
      <>
        <p class="faint">{props.unknown}</p>
        <Link to={otherwise[0]} class="button">
          {otherwise[1]} →
        </Link>
      </>
    );
  return (
    <>
      <p>
        <b>{titled(finding.cause)}.</b> {sentence(finding.evidence)}
      </p>
      <Link to={{ page: "findings", workflow: finding.workflow }} class="button primary">
        See why →
      </Link>
    </>
  );
}

function sinceOf(health: Health, finding?: Finding): string {
  const stretch = health.state === "Over budget" ? worstStretch(health) : null;
  const [began] = health.alerts.flatMap(({ began }) => began ?? []).sort();
  if (!stretch) return (began ?? finding) ? `Since ${moment(began ?? finding?.from)}` : "";
  // A finding knows the start more exactly than a long step does.
  const found = Date.parse(finding?.from ?? "");
  const from = found > stretch.from && found < stretch.from + health.stepMs ? found : stretch.from;
  const isFiring = health.alerts.some(({ state }) => state === "firing");
  return titled(period(from, isFiring ? null : stretch.to));
}

function Standing({ health: { state, row, unit } }: { health: Health }) {
  if (state === "Mostly refused")
    return <p>{`${share(figure(row, "refusal_rate"))} of its calls were refused`}</p>;
  const offered = figure(row, "offered");
  if (!offered) return null;
  return <p>{`${share(figure(row, "attainment"))} of ${plural(offered, unit)} in budget`}</p>;
}

function Others({ findings }: { findings: Finding[] }) {
  if (!findings.length) return null;
  return (
    <footer>
      Also found:
      {findings.slice(0, SHOWN).map((finding) => (
        <Link key={keyOf(finding)} to={{ page: "findings", workflow: finding.workflow }}>
          {titled(finding.cause)} in <Name of={finding.workflow} />
        </Link>
      ))}
      {findings.length > SHOWN && <Link to={{ page: "findings" }}>All findings →</Link>}
    </footer>
  );
}

/** `all` has the worst first. */
export function Attention({
  all,
  raised,
  why,
}: {
  all: Health[];
  raised: Alert[];
  why: Loaded<Why>;
}) {
  const findings = (!why.busy && why.data?.findings) || [];
  const unknown = why.busy
    ? "Looking for a cause…"
    : printable(why.failure?.message ?? "No cause stands out.");
  const troubled = all.filter(({ state, alerts }) => isBad(state) || alerts.length);
  const isAbout = (workflow: string | null) => troubled.some((one) => one.workflow === workflow);
  const general = raised.filter((alert) => !scopeOf(alert, "workflow").some(isAbout));
  const ofWorkflow = (health: Health) => {
    const { workflow, unit, alerts } = health;
    const own = findings.filter((finding) => finding.workflow === workflow);
    const finding = own.find(({ view }) => (view === "feature") === (unit === "run")) ?? own[0];
    const examples = { page: `${unit}s`, workflow, within_budget: "false" };
    const why = <Cause {...{ finding, unknown }} otherwise={[examples, `See the ${unit}s`]} />;
    return (
      <Item key={workflow} since={sinceOf(health, finding)} why={why}>
        <h3>
          <Name of={workflow} /> <Verdict state={health.state} />
        </h3>
        <Standing health={health} />
        {alerts.slice(0, 2).map((alert, i) => (
          <Raised key={i} alert={alert} known="workflow" />
        ))}
        {alerts.length > 2 && <Link to={{ page: "alerts", workflow }}>All its alerts →</Link>}
      </Item>
    );
  };
  const ofAlert = (alert: Alert) => {
    const own = FILTERS.flatMap((name) => {
      const [value, other] = scopeOf(alert, name);
      return value && !other ? [[name, value]] : [];
    });
    const examples = { page: "calls", ...Object.fromEntries(own), within_budget: "false" };
    const finding = findings.find(({ workflow }) => concerns(alert, "workflow", workflow));
    const why = <Cause {...{ finding, unknown }} otherwise={[examples, "See the calls"]} />;
    const key = JSON.stringify([alert.name, alert.labels]);
    return (
      <Item key={key} since={`Since ${moment(alert.began)}`} why={why}>
        <h3>
          <Scope alert={alert} /> <AlertState alert={alert} prefix="Alert" />
        </h3>
        <Raised alert={alert} />
      </Item>
    );
  };
  const items = [...troubled.map(ofWorkflow), ...general.map(ofAlert)];
  return (
    <Card title="Needs attention">
      {!items.length && (
        <Badge tone="good">No workflow is over budget, and no alert is raised.</Badge>
      )}
      <ul class="attention" aria-busy={why.busy}>
        {items.slice(0, SHOWN)}
      </ul>
      <Cut shown={SHOWN} total={items.length} of="items">
        The table below and <Link to={{ page: "alerts" }}>Alerts</Link> have the rest.
      </Cut>
      <Others findings={findings.filter(({ workflow }) => !isAbout(workflow))} />
    </Card>
  );
}
