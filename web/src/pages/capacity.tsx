// What waits and what runs: at pacer's queue, and inside the engines.
import { useData } from "../api";
import type { Allowances, Row, Series } from "../data";
import { plural, rate } from "../format";
import { Gauges, limitText } from "../parts/allowance";
import { Await, Badge, Card, Name } from "../parts/basics";
import { Chart, lineOf, percentileColumns, Percentiles } from "../parts/chart";
import { Over } from "../parts/report";
import { type Column, figureColumn, Table } from "../parts/table";
import { useScope } from "../place";
import { Engines } from "./engines";

interface Model {
  /** Null stands for all that the file does not list. */
  name: string | null;
  replicas_down: number;
  replicas_paused: number;
  limits: Allowances;
}

interface Upstream extends Row {
  name: string;
  kind: string;
  replicas: number;
  concurrency: number | "auto" | "unlimited";
  in_flight: number;
  queued: number;
  limits: Allowances;
  models: Model[];
}

const COLUMNS = [...percentileColumns("queue_ms"), "arrival_rate", "goodput"].join();
const RATES = [lineOf("within budget", "goodput"), lineOf("arrived", "arrival_rate", "grey")];

const hasLimits = ({ limits }: Model | Upstream) => Object.keys(limits).length > 0;

/** Beside listed models, the others matter only once something is known of them. */
function modelsOf({ models }: Upstream): Model[] {
  const isKnown = (model: Model) =>
    model.name != null || model.replicas_down || model.replicas_paused || hasLimits(model);
  return models.length > 1 ? models.filter(isKnown) : models;
}

/** The limit that calls wait for, or would. A call needs many tokens, so those end sooner. */
function holderOf(upstream: Upstream): string | null {
  const { concurrency, replicas, in_flight, queued } = upstream;
  const [fullest] = [upstream, ...upstream.models]
    .flatMap(({ limits }) => Object.entries(limits))
    .sort(([, a], [, b]) => a.remaining / a.limit - b.remaining / b.limit);
  const rateLimit = fullest && limitText(fullest[0], fullest[1].limit);
  if (typeof concurrency === "number" && in_flight >= concurrency * replicas)
    return `concurrency ${concurrency}`;
  if (fullest && fullest[1].remaining <= (queued ? 0.5 * fullest[1].limit : 0))
    return rateLimit ?? null;
  if (!queued) return null;
  return concurrency === "unlimited" ? (rateLimit ?? "the provider") : `concurrency ${concurrency}`;
}

function State({ of: upstream }: { of: Upstream }) {
  const [models, holder] = [modelsOf(upstream), holderOf(upstream)];
  const down = models.filter((model) => model.replicas_down);
  if (down.length && models.every((model) => model.replicas_down === upstream.replicas))
    return <Badge tone="bad">Down</Badge>;
  if (down.length) return <Badge tone="warn">Partly down</Badge>;
  if (holder) return <Badge tone="warn">{`${upstream.queued ? "Held by" : "At"} ${holder}`}</Badge>;
  if (models.some((model) => model.replicas_paused))
    return <Badge tone="warn">Paused by the provider</Badge>;
  return <Badge tone="good">Up</Badge>;
}

function Limits({ of: upstream }: { of: Upstream }) {
  const { concurrency, replicas, in_flight } = upstream;
  const limited = upstream.models.filter(hasLimits);
  const limit = Number(concurrency) * replicas;
  const places = limit && { max_concurrency: { limit, used: in_flight, remaining: 0 } };
  const isAuto = concurrency === "auto";
  return (
    <div class="two-lines">
      {isAuto && <span>Concurrency follows the engine</span>}
      {(!!places || hasLimits(upstream) || (!isAuto && !limited.length)) && (
        <Gauges of={{ ...(places || {}), ...upstream.limits }} />
      )}
      {limited.map(({ name, limits }) => (
        <div key={name}>
          <small>
            <Name of={name ?? "other models"} />
          </small>
          <Gauges of={limits} />
        </div>
      ))}
    </div>
  );
}

function Models({ of: upstream }: { of: Upstream }) {
  const items = modelsOf(upstream).map(({ name, replicas_down: down, replicas_paused: paused }) => {
    const of = upstream.replicas > 1 ? ` on ${down || paused} of ${upstream.replicas}` : "";
    return (
      <Badge
        key={name}
        tone={down === upstream.replicas ? "bad" : down || paused ? "warn" : "good"}
      >
        {name == null ? "any model " : <Name of={name} to={{ page: "models", model: name }} />}
        {down ? `down${of}` : paused ? `paused${of}` : ""}
      </Badge>
    );
  });
  return <span class="badges">{items}</span>;
}

function Subject({ of: { name, kind, replicas } }: { of: Upstream }) {
  return (
    <span class="two-lines">
      <span>
        <Name of={name} />
      </span>
      <small>
        {" "}
        {kind}, {plural(replicas, "replica")}
      </small>
    </span>
  );
}

const UPSTREAM_COLUMNS: Column<Upstream>[] = [
  { title: "Upstream", cell: (row) => <Subject of={row} /> },
  { title: "State", class: "wraps", cell: (row) => <State of={row} /> },
  figureColumn("In flight", "in_flight"),
  figureColumn("Queued", "queued", "spaced"),
  { title: "Limits", class: "wide whole wraps", cell: (row) => <Limits of={row} /> },
  { title: "Models", class: "wide whole", cell: (row) => <Models of={row} /> },
];

function Upstreams() {
  return (
    <Card title="Upstreams" note="now, on this node">
      <Await for={useData<{ upstreams: Upstream[] }>("queue")}>
        {({ upstreams }) => (
          <Table rows={upstreams} columns={UPSTREAM_COLUMNS} keyOf={({ name }) => name} />
        )}
      </Await>
    </Card>
  );
}

export function Capacity() {
  const series = useData<Series>("series", { ...useScope([]), columns: COLUMNS });
  return (
    <div class="stack">
      <Upstreams />
      <div class="grid two">
        <Over title="Calls a second" series={series}>
          {(data) => <Chart series={data} lines={RATES} format={rate} />}
        </Over>
        <Over title="Wait in pacer's queue" series={series}>
          {(data) => (
            <Percentiles series={data} of="queue_ms" absent="No call has reached the queue." />
          )}
        </Over>
      </div>
      <Engines />
    </div>
  );
}
