// What every page that shows a report needs around it.
import type { ComponentChildren } from "preact";

import type { Loaded } from "../api";
import type { Report, Series } from "../data";
import { FILTERS, place } from "../place";
import { useSetup } from "../setup";
import { Await, Card, Empty, Link } from "./basics";

export function Widen() {
  const params = place.use();
  const isFiltered = FILTERS.some((name) => params[name]);
  return (
    <p class="actions">
      {params.since !== "7d" && (
        <Link to={{ since: "7d", from: null, to: null }}>Look at the last 7 days</Link>
      )}
      {isFiltered && (
        <Link to={Object.fromEntries(FILTERS.map((name) => [name, null]))}>Clear the filters</Link>
      )}
    </p>
  );
}

export function NoCalls() {
  const workflow = useSetup().workflows.find(({ models }) => models.length)?.name;
  const body = { model: workflow ?? "MODEL", messages: [{ role: "user", content: "Hello" }] };
  const quoted = JSON.stringify(body).replaceAll("'", "'\\''");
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
      <pre>
        curl {new URL("v1/chat/completions", location.href).href} \{"\n"}
        {"  "}-H 'content-type: application/json' \{"\n"}
        {"  "}-d '{quoted}'
      </pre>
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
  const [size, unit] = step >= 3600 ? [3600, "h"] : step >= 60 ? [60, "m"] : [1, "s"];
  return (
    <Card title={props.title} note={props.per && step ? `per ${step / size}${unit}` : undefined}>
      <Await for={props.series}>{props.children}</Await>
    </Card>
  );
}
