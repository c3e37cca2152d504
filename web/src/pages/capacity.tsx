// What waits and what runs: at pacer's queue, and inside the engines.
import { useData } from "../api";
import type { Queue, Series } from "../data";
import { rate } from "../format";
import { Await, Badge, Card, Figure, Name } from "../parts/basics";
import { Chart, lineOf, percentileColumns, Percentiles } from "../parts/chart";
import { Over } from "../parts/report";
import { type Column, figureColumn, labelColumn, Table } from "../parts/table";
import { useScope } from "../place";
import { Engines } from "./engines";

type Upstream = Queue["upstreams"][number];

const COLUMNS = [...percentileColumns("queue_ms"), "arrival_rate", "goodput"].join();
const RATES = [lineOf("within budget", "goodput"), lineOf("arrived", "arrival_rate", "grey")];

function Models({ upstream }: { upstream: Upstream }) {
  const items = upstream.models.map(({ name, replicas_down: down, replicas_paused: paused }) => {
    const of = upstream.replicas > 1 ? ` on ${down || paused} of ${upstream.replicas}` : "";
    return (
      <Badge
        key={name}
        tone={down === upstream.replicas ? "bad" : down || paused ? "warn" : "good"}
      >
        <Name of={name} to={{ page: "models", model: name }} />
        {down ? `down${of}` : paused ? `paused${of}` : ""}
      </Badge>
    );
  });
  return <span class="badges">{items}</span>;
}

function Upstreams() {
  const columns: Column<Upstream>[] = [
    { ...labelColumn("name"), title: "Upstream" },
    { title: "Kind", cell: ({ kind }) => kind },
    figureColumn("Replicas", "replicas"),
    { title: "Concurrency", class: "number", cell: ({ concurrency }) => concurrency },
    figureColumn("In flight", "in_flight"),
    {
      title: "Queued",
      class: "number spaced",
      cell: (row) => <Figure row={row} column="queued" />,
    },
    { title: "Models", class: "wide whole", cell: (row) => <Models upstream={row} /> },
  ];
  return (
    <Card title="Upstreams" note="now, on this node">
      <Await for={useData<Queue>("queue")}>
        {(queue) => (
          <Table rows={queue.upstreams} columns={columns} keyOf={({ name }) => name} tiles />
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
