import { useData } from "../api";
import { figure, label, type Report, type Row, type Series } from "../data";
import { Csv } from "../parts/action";
import { Card, Name, type Stat, Stats } from "../parts/basics";
import { meterColumn, Spark, Verdict } from "../parts/budget";
import { OUTCOME_COLUMNS, Outcomes } from "../parts/chart";
import { NoCalls, Over, Reported } from "../parts/report";
import { StageShares } from "../parts/stages";
import { type Column, figureColumn, Table } from "../parts/table";
import { useScope } from "../place";
import { useBudgets, useSetup } from "../setup";
import { Attention } from "./attention";

const STATS: Stat[] = [
  { title: "Within budget", column: "attainment", also: ["goodput", "good calls a second"] },
  { title: "Calls", column: "calls", also: ["arrival_rate", "a second"] },
  { title: "First token, p95", column: "ttft_ms.p95", also: ["ttft_ms.p50", "at the median"] },
  { title: "Errors", column: "error_rate", also: ["timeout_rate", "timed out"] },
  { title: "Cost", column: "cost_usd", also: ["cost_per_success", "per success"] },
];
const COLUMNS = [...OUTCOME_COLUMNS, "ttft_ms.p95", "total_ms.p95"].join();

function WorkflowName({ row }: { row: Row }) {
  const workflow = label(row, "workflow");
  return <Name of={workflow} to={{ page: "models", workflow }} />;
}

/** Of the first token where that is measured, and otherwise of the whole call. */
function Trend({ row, series }: { row: Row; series?: Series }) {
  const budget = useBudgets()(row);
  const streams = figure(row, "ttft_ms.p95") != null;
  const values = (series?.points ?? []).map(({ rows }) =>
    figure(
      rows?.find(({ workflow }) => workflow === row.workflow),
      streams ? "ttft_ms.p95" : "total_ms.p95",
    ),
  );
  return (
    <span title={`${streams ? "First token" : "Total time"}, p95, over time`}>
      <Spark values={values} limit={streams ? budget?.max_ttft_ms : budget?.max_total_ms} />
    </span>
  );
}

function Workflows({ report, series }: { report: Report; series?: Series }) {
  const budgetOf = useBudgets();
  const scope = useScope();
  const idle = useSetup()
    .workflows.filter(({ name, in_file }) => in_file && (scope.workflow ?? name) === name)
    .filter(({ name }) => !report.rows.some(({ workflow }) => workflow === name))
    .map(({ name }) => ({ workflow: name, calls: 0 }));
  const columns: Column<Row>[] = [
    {
      title: "Workflow",
      cell: (row) => <WorkflowName row={row} />,
      sort: ["workflow", (row) => label(row, "workflow")],
    },
    { title: "State", cell: (row) => <Verdict row={row} workflow={budgetOf(row)} /> },
    figureColumn("In budget", "attainment"),
    figureColumn("Calls", "calls", "spaced"),
    meterColumn("First token p95", "ttft_ms.p95", (row) => budgetOf(row)?.max_ttft_ms),
    meterColumn("Per token p95", "tpot_ms.p95", (row) => budgetOf(row)?.max_tpot_ms),
    meterColumn("Total p95", "total_ms.p95", (row) => budgetOf(row)?.max_total_ms),
    { title: "Trend", class: "minor", cell: (row) => <Trend row={row} series={series} /> },
    figureColumn("Errors", "error_rate"),
    ...(figure(report.total, "refused") ? [figureColumn("Refused", "refusal_rate")] : []),
    ...(figure(report.total, "replayed") ? [figureColumn("Replayed", "replayed")] : []),
    figureColumn("Timeouts", "timeout_rate"),
    figureColumn("Cost", "cost_usd"),
  ];
  return (
    <Card
      title="Workflows"
      note="against their budgets"
      tools={<Csv path="report" params={scope} />}
    >
      <Table
        rows={[...report.rows, ...idle]}
        columns={columns}
        keyOf={(row) => row.workflow}
        tiles
      />
    </Card>
  );
}

export function Overview() {
  const scope = useScope();
  const report = useData<Report>("report", scope);
  const series = useData<Series>("series", { ...scope, by: "workflow", columns: COLUMNS });
  return (
    <div class="stack">
      <Attention />
      <Reported for={report} empty={<NoCalls />}>
        {(data) => (
          <>
            <Stats row={data.total} stats={STATS} />
            <Workflows report={data} series={series.data} />
            <div class="grid two">
              <Over title="Calls" series={series} per>
                {(points) => <Outcomes series={points} />}
              </Over>
              <Card title="Where the time goes" note="mean of a call">
                <StageShares
                  rows={[...data.rows]
                    .sort((a, b) => Number(b.calls) - Number(a.calls))
                    .slice(0, 8)}
                  name={(row) => <WorkflowName row={row} />}
                  total="total_ms.mean"
                />
              </Card>
            </div>
          </>
        )}
      </Reported>
    </div>
  );
}
