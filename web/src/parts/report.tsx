// What every page that shows a report needs around it.
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

import { accessKey, type Loaded } from "../api";
import type { Report, Series } from "../data";
import { exactDuration, printableLines } from "../format";
import { FILTERS, NARROWING, pick, place } from "../place";
import { useSetup } from "../setup";
import { Await, Card, Empty, Link } from "./basics";

const CLEARED = [
  ...[...FILTERS, ...NARROWING.calls, ...NARROWING.runs],
  ...["status", "within_budget", "search", "step_over_ms"],
];

export function Widen() {
  const params = place.use();
  return (
    <p class="actions">
      {!["7d", "30d"].includes(params.since ?? "") && (
        <Link to={{ since: "7d", from: null, to: null, before: null }}>
          Look at the last 7 days
        </Link>
      )}
      {CLEARED.some((name) => params[name]) && (
        <Link to={pick({}, [...CLEARED, "before"])}>Clear the filters</Link>
      )}
    </p>
  );
}

export function ToFindings({ workflow }: { workflow: string | null }) {
  return (
    <Link to={{ page: "findings", workflow }} class="button onward">
      Why, and what to change →
    </Link>
  );
}

const quoted = (word: string) => `'${word.replaceAll("'", "'\\''")}'`;

/** The key is shown only when asked for, as a dashboard is often on a shared screen. */
function FirstCall() {
  const { workflows, models } = useSetup();
  const model = workflows.find((each) => each.models.length)?.name ?? models[0] ?? "MODEL";
  const body = { model, messages: [{ role: "user", content: "Hello" }] };
  const key = accessKey.use();
  const [showsKey, setShowsKey] = useState(false);
  const header = showsKey
    ? quoted(`authorization: Bearer ${key}`)
    : '"authorization: Bearer ${PACER_KEY:?}"';
  const lines = [
    `curl ${quoted(new URL("v1/chat/completions", location.href).href)}`,
    ...(key ? [`-H ${header}`] : []),
    "-H 'content-type: application/json'",
    `-d ${quoted(JSON.stringify(body))}`,
  ];
  return (
    <>
      <pre>{printableLines(lines.join(" \\\n  "))}</pre>
      {key && (
        <button onClick={() => setShowsKey(!showsKey)}>
          {showsKey ? "Hide the key" : "Fill in this tab's key"}
        </button>
      )}
    </>
  );
}

export function NoCalls() {
  const params = place.use();
  if (FILTERS.some((name) => params[name]))
    return (
      <Empty title="No calls in this range match the filters">
        <Widen />
      </Empty>
    );
  return (
    <Empty title="No calls in this range">
      <p>A call appears here within a second of its end. To send one:</p>
      <FirstCall />
      <Widen />
    </Empty>
  );
}

export function Reported(props: {
  for: Loaded<Report>;
  empty: ComponentChildren;
  children: (report: Report) => ComponentChildren;
}) {
  return (
    <Await for={props.for}>
      {(report) => (
        <div class="stack">
          {report.window.partial && (
            <p class="notice">
              Part of this range is left out, as its data is no longer kept in enough detail.
            </p>
          )}
          {report.rows.length ? props.children(report) : <div class="card">{props.empty}</div>}
        </div>
      )}
    </Await>
  );
}

/** A card with a chart. `per` says that each point is a sum over its step. */
export function Over(props: {
  title: string;
  series: Loaded<Series>;
  per?: boolean;
  children: (series: Series) => ComponentChildren;
}) {
  const step = props.series.data?.step_s ?? 0;
  return (
    <Card title={props.title} note={props.per && step ? `per ${exactDuration(step)}` : undefined}>
      <Await for={props.series}>{props.children}</Await>
    </Card>
  );
}
