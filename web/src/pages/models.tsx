// The model view: each call by itself.
import { type Loaded, useData } from "../api";
import type { Distribution, Report, Series, Workflow } from "../data";
import { count, rate, share, usd } from "../format";
import { Csv } from "../parts/action";
import { Await, Card, Choice, Empty, type Stat, Stats } from "../parts/basics";
import {
  Chart,
  lineOf,
  OUTCOME_COLUMNS,
  Outcomes,
  percentileColumns,
  Percentiles,
} from "../parts/chart";
import { Histogram } from "../parts/distribution";
import { NoCalls, Over, Reported } from "../parts/report";
import { StageSteps } from "../parts/stages";
import { figureColumn, labelColumn, Table } from "../parts/table";
import { FILTERS, place, useScope } from "../place";
import { useBudgets } from "../setup";

const STATS: Stat[] = [
  { title: "Within budget", column: "attainment", also: ["calls", "call|calls"] },
  { title: "First token, p95", column: "ttft_ms.p95", also: ["ttft_ms.p50", "at the median"] },
  {
    title: "Per token, p95",
    column: "tpot_ms.p95",
    also: ["user_tokens_per_s", "tokens a second"],
  },
  { title: "Total, p95", column: "total_ms.p95", also: ["total_ms.p50", "at the median"] },
  { title: "Cost", column: "cost_usd", also: ["wasted_usd", "wasted"] },
];
const TIMES = ["ttft_ms", "tpot_ms", "total_ms", "queue_ms"].flatMap(percentileColumns);
const AMOUNTS = [
  ...OUTCOME_COLUMNS,
  ...["input_tokens.mean", "output_tokens.mean", "output_tokens_per_s"],
  ...["cost_usd", "cache_hit_rate", "retry_rate"],
];
/** By tenant would read every trace under these filters. The Tenants page has it. */
const LABELS = "workflow tier status upstream route error_code cache rules degraded".split(" ");
const FIGURES = [
  figureColumn("Calls", "calls", "named"),
  figureColumn("In budget", "attainment"),
  figureColumn("First token p50", "ttft_ms.p50", "extra"),
  figureColumn("First token p95", "ttft_ms.p95"),
  figureColumn("Per token p50", "tpot_ms.p50"),
  figureColumn("Total p95", "total_ms.p95"),
  figureColumn("Tokens in", "input_tokens.mean"),
  figureColumn("Tokens out", "output_tokens.mean"),
  figureColumn("Errors", "error_rate"),
  figureColumn("Cached", "cache_hit_rate"),
  figureColumn("Saved", "saved_usd", "extra"),
  figureColumn("Cost", "cost_usd"),
];
const STREAMS_ONLY = "Only streamed answers have this figure.";

function Times({ series, budget }: { series: Loaded<Series>; budget?: Workflow }) {
  const charts = [
    ["First token", "ttft_ms", budget?.max_ttft_ms, STREAMS_ONLY],
    ["Time per token", "tpot_ms", budget?.max_tpot_ms, STREAMS_ONLY],
    ["Total time", "total_ms", budget?.max_total_ms, undefined],
    ["Wait in the queue", "queue_ms", null, "No call has reached the queue."],
  ] as const;
  return charts.map(([title, of, limit, absent]) => (
    <Over key={of} title={title} series={series}>
      {(data) => <Percentiles series={data} of={of} limit={limit} absent={absent} />}
    </Over>
  ));
}

function Amounts({ series }: { series: Loaded<Series> }) {
  const tokens = [
    lineOf("input", "input_tokens.mean"),
    lineOf("output", "output_tokens.mean", "second"),
  ];
  const shares = [
    lineOf("cache hits", "cache_hit_rate"),
    lineOf("retried", "retry_rate", "warn-fill"),
  ];
  const output = [lineOf("output tokens a second", "output_tokens_per_s")];
  const cost = [lineOf("cost", "cost_usd", "data-soft")];
  return (
    <>
      <Over title="Tokens in a call" series={series}>
        {(data) => <Chart series={data} lines={tokens} format={count} />}
      </Over>
      <Over title="Throughput" series={series}>
        {(data) => <Chart series={data} lines={output} format={rate} />}
      </Over>
      <Over title="Cost" series={series} per>
        {(data) => (
          <Chart series={data} lines={cost} format={usd} stacked absent="No model has a price." />
        )}
      </Over>
      <Over title="Cache and retries" series={series}>
        {(data) => <Chart series={data} lines={shares} format={share} />}
      </Over>
    </>
  );
}

function Gaps({ distribution }: { distribution: Loaded<Distribution> }) {
  return (
    <Card title="Gaps between chunks" note="ICL">
      <Await for={distribution}>
        {(gaps) =>
          gaps.n ? <Histogram of={gaps} /> : <Empty title="Not measured">{STREAMS_ONLY}</Empty>
        }
      </Await>
    </Card>
  );
}

function Groups({ report, by }: { report: Report; by: string }) {
  const scope = useScope();
  const narrow = (value: string) =>
    FILTERS.includes(by) ? { [by]: value } : { page: "calls", [by]: value.split(",")[0] };
  const choices = LABELS.map((name): [string, string] => [name, `By ${name}`]);
  const tools = (
    <>
      <Choice
        title="Group by"
        name="by"
        value={place.use().by}
        choices={[["", "By model"], ...choices]}
      />
      <Csv path="report" params={{ ...scope, by }} />
    </>
  );
  const columns = [labelColumn(by, narrow), ...FIGURES];
  return (
    <Card title="Breakdown" tools={tools}>
      <Table rows={report.rows} columns={columns} keyOf={(row) => row[by]} />
    </Card>
  );
}

export function Models() {
  const scope = useScope();
  const by = place.use().by || "model";
  const budget = useBudgets()(scope);
  const report = useData<Report>("report", { ...scope, by });
  const times = useData<Series>("series", { ...scope, columns: TIMES.join() });
  const amounts = useData<Series>("series", { ...scope, columns: AMOUNTS.join() });
  const distribution = useData<Distribution>("distribution", scope);
  return (
    <Reported for={report} empty={<NoCalls />}>
      {(data) => (
        <>
          <Stats row={data.total} stats={STATS} />
          {!scope.workflow && <p class="hint">Choose a workflow to see its budget drawn in.</p>}
          <div class="grid two">
            <Times series={times} budget={budget} />
          </div>
          <div class="grid three">
            <Card title="Stages" note="mean of a call">
              <StageSteps row={data.total} />
            </Card>
            <Gaps distribution={distribution} />
            <Over title="Calls" series={amounts} per>
              {(series) => <Outcomes series={series} />}
            </Over>
          </div>
          <Groups report={data} by={by} />
          <div class="grid two">
            <Amounts series={amounts} />
          </div>
        </>
      )}
    </Reported>
  );
}
