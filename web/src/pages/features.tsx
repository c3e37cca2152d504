// The feature view: each run as a whole, as its user met it.
import { alertsOf, useAlerts } from "../alerts";
import { useData } from "../api";
import { figure, label, type Report, type Row, type Series } from "../data";
import { usd } from "../format";
import { stateOf } from "../health";
import { Csv } from "../parts/action";
import { Card, Empty, Link, Name, type Stat, Stats } from "../parts/basics";
import { meterColumn, Verdict } from "../parts/budget";
import { Chart, lineOf, percentileColumns, Percentiles } from "../parts/chart";
import { Cut } from "../parts/paging";
import { Over, Reported, Widen } from "../parts/report";
import { RUN_STAGES, StageShares } from "../parts/stages";
import { type Column, figureColumn, labelColumn, Table } from "../parts/table";
import { useScope } from "../place";
import { useBudgets } from "../setup";

const BUSIEST = 8;

const STATS: Stat[] = [
  { title: "Within budget", column: "attainment", also: ["error_rate", "failed"] },
  { title: "Runs", column: "runs", also: ["calls_per_run", "call|calls each"] },
  {
    title: "End to end, p95",
    column: "end_to_end_ms.p95",
    also: ["end_to_end_ms.p50", "at the median"],
  },
  { title: "Correct", column: "accuracy", also: ["judged", "judged"] },
  { title: "Cost per success", column: "cost_per_success", also: ["cost_usd", "in all"] },
];
const COLUMNS = [
  ...["end_to_end_ms", "first_visible_ms"].flatMap(percentileColumns),
  "cost_per_success",
].join();

/** A report's mean is over the runs that had such a stage. A share needs it over all of them. */
function withShares(row: Row): Row {
  const runs = figure(row, "runs") || 1;
  const meanOf = (column: string) =>
    ((figure(row, `${column}.mean`) ?? 0) * (figure(row, `${column}.n`) ?? 0)) / runs;
  return {
    ...row,
    ...Object.fromEntries(RUN_STAGES.map(({ column }) => [column, meanOf(column)])),
  };
}

function NoRuns() {
  return (
    <Empty title="No runs in this range">
      <p>
        A run is all the work behind one user action: its calls, tools and retrieval. Send the same{" "}
        <code>x-pacer-run</code> header with each of its calls, and it appears here.
      </p>
      <Widen />
    </Empty>
  );
}

export function Features() {
  const scope = { ...useScope(), view: "feature" };
  const budgetOf = useBudgets();
  const { raised } = useAlerts(scope);
  const report = useData<Report>("report", scope);
  const series = useData<Series>("series", { ...scope, columns: COLUMNS });
  const columns: Column<Row>[] = [
    labelColumn("workflow", (workflow) => ({ page: "runs", workflow })),
    {
      title: "State",
      cell: (row) => (
        <Verdict state={stateOf(row, budgetOf(row), alertsOf(raised, row.workflow))} />
      ),
    },
    figureColumn("In budget", "attainment"),
    figureColumn("Runs", "runs"),
    figureColumn("Calls each", "calls_per_run", "spaced"),
    meterColumn("End to end p95", "end_to_end_ms.p95", (row) => budgetOf(row)?.run_target_ms),
    figureColumn("First visible p95", "first_visible_ms.p95", "extra"),
    figureColumn("Failed", "error_rate"),
    figureColumn("Hit a limit", "limited_rate"),
    figureColumn("Correct", "accuracy"),
    figureColumn("Per success", "cost_per_success"),
  ];
  const tools = (
    <>
      <Link to={{ page: "runs", within_budget: "false" }}>Runs over budget</Link>
      <Csv path="report" params={scope} />
    </>
  );
  const target = budgetOf(scope)?.run_target_ms;
  const cost = [lineOf("cost per success", "cost_per_success")];
  return (
    <Reported for={report} empty={<NoRuns />}>
      {(data) => (
        <>
          <Stats row={data.total} stats={STATS} />
          <Card title="Features" tools={tools}>
            <Table rows={data.rows} columns={columns} keyOf={(row) => row.workflow} />
          </Card>
          <div class="grid two">
            <Over title="End to end" series={series}>
              {(points) => <Percentiles series={points} of="end_to_end_ms" limit={target} />}
            </Over>
            <Card title="Where the time goes" note="mean of a run">
              <StageShares
                rows={[...data.rows]
                  .sort((a, b) => Number(b.runs) - Number(a.runs))
                  .slice(0, BUSIEST)
                  .map(withShares)}
                stages={RUN_STAGES}
                name={(row) => <Name of={label(row, "workflow")} />}
                total="end_to_end_ms.mean"
              />
              <Cut shown={BUSIEST} total={data.rows.length} of="features, the busiest" />
            </Card>
            <Over title="First visible" series={series}>
              {(points) => (
                <Percentiles
                  series={points}
                  of="first_visible_ms"
                  absent="The application reports it when it finishes a run."
                />
              )}
            </Over>
            <Over title="Cost per success" series={series}>
              {(points) => (
                <Chart series={points} lines={cost} format={usd} absent="No model has a price." />
              )}
            </Over>
          </div>
        </>
      )}
    </Reported>
  );
}
