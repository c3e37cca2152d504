// Each workflow against its budget, the worst first. One that has runs is judged by them.
import { type Alert, alertsOf, useAlerts } from "../alerts";
import { useData } from "../api";
import { figure, label, type Report, type Row, type Series } from "../data";
import { plural } from "../format";
import { type Health, healthOf, rankOf } from "../health";
import { Csv } from "../parts/action";
import { Await, Card, Figure, Name, type Stat, Stats } from "../parts/basics";
import { Meter, Misses, Verdict } from "../parts/budget";
import { OUTCOME_COLUMNS, Outcomes } from "../parts/chart";
import { Cut } from "../parts/paging";
import { NoCalls, Over, Reported } from "../parts/report";
import { StageShares } from "../parts/stages";
import { type Column, Table } from "../parts/table";
import { type Params, useScope } from "../place";
import { useSetup } from "../setup";
import { useWhy } from "../why";
import { Attention } from "./attention";

const BUSIEST = 8;
const CALL_COLUMNS = [
  ...[...OUTCOME_COLUMNS, "burn_rate", "refused", "refusal_rate", "replayed"],
  ...["ttft_ms", "tpot_ms", "total_ms", "stages"],
  ...["cost_usd", "cost_per_success", "cost_estimated_calls"],
].join();
const RUN_COLUMNS = "runs,calls,offered,attainment,burn_rate,end_to_end_ms";

function statsOf(runs: Row): Stat[] {
  const ofRuns: Stat[] = [
    { title: "Runs in budget", column: "attainment", also: ["runs", "run|runs"], row: runs },
  ];
  return [
    ...(figure(runs, "runs") ? ofRuns : []),
    { title: "Calls in budget", column: "attainment", also: ["calls", "call|calls"] },
    { title: "First token, p95", column: "ttft_ms.p95", also: ["ttft_ms.p50", "at the median"] },
    { title: "Errors", column: "error_rate", also: ["timeout_rate", "timed out"] },
    { title: "Cost", column: "cost_usd", also: ["cost_per_success", "per success"] },
  ];
}

function WorkflowName({ workflow, unit }: Pick<Health, "workflow" | "unit">) {
  return <Name of={workflow} to={{ page: unit === "run" ? "features" : "models", workflow }} />;
}

function InBudget({ row, unit }: Health) {
  const offered = figure(row, "offered");
  return (
    <>
      <Figure row={row} column="attainment" />
      {!!offered && <small class="below">of {plural(offered, unit)}</small>}
    </>
  );
}

function EndToEnd({ row, unit, budget }: Health) {
  if (unit === "call")
    return <Meter row={row} column="total_ms.p95" limit={budget?.max_total_ms} />;
  return <Meter row={row} column="end_to_end_ms.p95" limit={budget?.run_target_ms} />;
}

const ofCalls = (title: string, column: string, more = ""): Column<Health> => ({
  title,
  class: `number ${more}`,
  cell: ({ calls }) => <Figure row={calls} column={column} />,
  sort: [column, ({ calls }) => figure(calls, column)],
});

const meter = (title: string, of: "ttft_ms" | "tpot_ms"): Column<Health> => ({
  title,
  cell: ({ calls, budget }) => (
    <Meter row={calls} column={`${of}.p95`} limit={budget?.[`max_${of}`]} />
  ),
  sort: [of, ({ calls }) => figure(calls, `${of}.p95`)],
});

function Workflows({ all, total }: { all: Health[]; total: Row }) {
  const columns: Column<Health>[] = [
    { title: "Workflow", cell: WorkflowName, sort: ["workflow", ({ workflow }) => workflow] },
    {
      title: "State",
      cell: ({ state }) => <Verdict state={state} />,
      sort: ["state", ({ state }) => rankOf(state)],
    },
    {
      title: "In budget",
      class: "number",
      cell: InBudget,
      sort: ["attainment", ({ row }) => figure(row, "attainment")],
    },
    { title: "Misses over time", class: "minor", cell: ({ steps }) => <Misses steps={steps} /> },
    { title: "End to end p95", cell: EndToEnd },
    meter("First token p95", "ttft_ms"),
    meter("Per token p95", "tpot_ms"),
    ofCalls("Errors", "error_rate"),
    ...(figure(total, "refused") ? [ofCalls("Refused", "refusal_rate")] : []),
    ...(figure(total, "replayed") ? [ofCalls("Replayed", "replayed", "extra")] : []),
    ofCalls("Timeouts", "timeout_rate", "extra"),
    ofCalls("Cost", "cost_usd"),
  ];
  const tools = <Csv path="report" params={useScope()} />;
  return (
    <Card title="Workflows" note="the worst first" tools={tools}>
      <Table rows={all} columns={columns} keyOf={({ workflow }) => workflow} />
    </Card>
  );
}

function Stages({ rows }: { rows: Row[] }) {
  const busiest = [...rows].sort((a, b) => Number(b.calls) - Number(a.calls)).slice(0, BUSIEST);
  const name = (row: Row) => <WorkflowName workflow={label(row, "workflow")} unit="call" />;
  return (
    <Card title="Where the time goes" note="mean of a call">
      <StageShares rows={busiest} name={name} total="total_ms.mean" />
      <Cut shown={BUSIEST} total={rows.length} of="workflows, the busiest" />
    </Card>
  );
}

interface View {
  report?: Report;
  series?: Series;
}

/** With those in the configuration that have had no calls. */
function useHealth(calls: View, runs: View, raised: Alert[]): Health[] {
  const { workflow: chosen } = useScope();
  const { workflows } = useSetup();
  const seen = [calls, runs].flatMap(({ report }) => report?.rows ?? []);
  const known = workflows.filter(({ name, in_file }) => in_file && (chosen ?? name) === name);
  const names = [...seen.map((row) => label(row, "workflow")), ...known.map(({ name }) => name)];
  const judge = (workflow: string | null) => {
    const own = ({ report, series }: View) => ({
      row: report?.rows.find((row) => row.workflow === workflow),
      series,
    });
    const budget = workflows.find(({ name }) => name === workflow);
    return healthOf(
      { workflow, budget, alerts: alertsOf(raised, workflow) },
      own(calls),
      own(runs),
    );
  };
  return [...new Set(names)]
    .map(judge)
    .sort((a, b) => rankOf(a.state) - rankOf(b.state) || b.unit.localeCompare(a.unit));
}

export function Overview() {
  const scope = useScope();
  const why = useWhy(scope); // first, as it takes the longest
  const ofRuns = { ...scope, view: "feature" };
  const overTime = (params: Params, columns: string) =>
    useData<Series>("series", { ...params, by: "workflow", columns });
  const calls = useData<Report>("report", { ...scope, columns: CALL_COLUMNS });
  const runs = useData<Report>("report", { ...ofRuns, columns: RUN_COLUMNS });
  const series = overTime(scope, OUTCOME_COLUMNS.join());
  const runSeries = overTime(ofRuns, "offered,attainment");
  const { raised, loaded: alerts } = useAlerts(scope);
  const all = useHealth(
    { report: calls.data, series: series.data },
    { report: runs.data, series: runSeries.data },
    raised,
  );
  // No verdict is shown until all that it rests on is known.
  const body = ({ total }: Report) => (
    <div class="stack">
      {(!!calls.data?.rows.length || raised.length > 0) && (
        <Attention all={all} raised={raised} why={why} />
      )}
      <Reported for={calls} empty={<NoCalls />}>
        {(data) => (
          <>
            <Stats row={data.total} stats={statsOf(total)} />
            <Workflows all={all} total={data.total} />
            <div class="grid two">
              <Over title="Calls" series={series} per>
                {(points) => <Outcomes series={points} />}
              </Over>
              <Stages rows={data.rows} />
            </div>
          </>
        )}
      </Reported>
    </div>
  );
  return <Await for={alerts}>{() => <Await for={runs}>{body}</Await>}</Await>;
}
