// What the engines say of themselves.
import { useData } from "../api";
import type { Row, Series } from "../data";
import { duration, printable, rate, share } from "../format";
import { Await, Badge, Card, Empty, Name } from "../parts/basics";
import { Chart, lineOf } from "../parts/chart";
import { type Column, figureColumn, Table } from "../parts/table";
import { place, useScope } from "../place";

interface Engine extends Row {
  upstream: string;
  replica: number;
  up: boolean;
  problem: string | null;
  series: (Row & { time: string })[];
}

const CHARTS = [
  {
    title: "Requests",
    format: rate,
    lines: [lineOf("running", "running"), lineOf("waiting", "waiting", "warn-fill")],
  },
  {
    title: "Caches",
    format: share,
    lines: [lineOf("KV use", "kv_use"), lineOf("prefix hits", "prefix_hit_rate", "second")],
  },
  {
    title: "A request's time",
    format: duration,
    lines: [
      lineOf("queue", "queue_ms", "warn-fill"),
      lineOf("prefill", "prefill_ms", "second"),
      lineOf("decode", "decode_ms"),
    ],
  },
];

const nameOf = ({ upstream, replica }: Engine) => `${upstream} ${replica}`;

function State({ engine: { up, problem } }: { engine: Engine }) {
  if (up) return <Badge tone="good">Up</Badge>;
  return <Badge tone={problem ? "bad" : "plain"}>{printable(problem ?? "Not read yet")}</Badge>;
}

const COLUMNS: Column<Engine>[] = [
  {
    title: "Replica",
    cell: (engine) => <Name of={nameOf(engine)} to={{ engine: nameOf(engine) }} />,
  },
  { title: "Metrics", class: "wraps", cell: (engine) => <State engine={engine} /> },
  figureColumn("Running", "running"),
  figureColumn("Waiting", "waiting"),
  figureColumn("KV use", "kv_use"),
  figureColumn("Prefix hits", "prefix_hit_rate"),
  figureColumn("Preempted a second", "preemptions_per_s", "extra"),
  figureColumn("Queue", "queue_ms"),
  figureColumn("Prefill", "prefill_ms"),
  figureColumn("Decode", "decode_ms"),
];

/** A step without a sample is a gap in the line. */
function seriesOf({ series }: Engine, step_ms: number): Series {
  const points = series.flatMap((total, i) => {
    const next = Date.parse(total.time) + step_ms;
    const hasGap = Date.parse(series[i + 1]?.time ?? "") > next;
    const gap = { time: new Date(next).toISOString(), total: {} };
    return [{ time: total.time, total }, ...(hasGap ? [gap] : [])];
  });
  return { step_s: step_ms / 1000, points };
}

function NoEngines() {
  return (
    <Empty title="No engine gives its metrics">
      <p>
        Set an upstream's <code>kind</code> to <code>vllm</code>, <code>sglang</code>,{" "}
        <code>tgi</code> or <code>llamacpp</code>, and its queue and memory appear here.
      </p>
    </Empty>
  );
}

export function Engines() {
  const loaded = useData<{ engines: Engine[]; step_ms: number }>("engines", useScope([]));
  const { engines = [], step_ms = 0 } = loaded.data ?? {};
  const chosen = place.use().engine;
  const shown =
    engines.find((engine) => nameOf(engine) === chosen) ??
    engines.find(({ series }) => series.length) ??
    engines.find(({ up }) => up);
  return (
    <>
      <Card title="Engines" note="now">
        <Await for={loaded}>
          {() =>
            engines.length ? (
              <Table rows={engines} columns={COLUMNS} keyOf={nameOf} />
            ) : (
              <NoEngines />
            )
          }
        </Await>
      </Card>
      {shown && (
        <div class="grid three">
          {CHARTS.map(({ title, ...chart }) => (
            <Card key={title} title={title} note={printable(nameOf(shown))}>
              <Chart series={seriesOf(shown, step_ms)} {...chart} />
            </Card>
          ))}
        </div>
      )}
    </>
  );
}
