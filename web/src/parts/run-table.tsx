import { figure, type Run } from "../data";
import { moment, printable } from "../format";
import { Badge, Figure, Name } from "./basics";
import { toRun } from "./call-table";
import { RUN_STAGES, StageBar, StageKey } from "./stages";
import { type Column, plainColumn, Table } from "./table";

export const isLate = (run: Run) => (run.end_to_end_ms ?? 0) > (run.target_ms ?? Infinity);

export function RunState({ run }: { run: Run }) {
  if (run.success === false) return <Badge tone="bad">failed</Badge>;
  if (run.run_limit) return <Badge tone="warn">reached {printable(run.run_limit)}</Badge>;
  if (run.within_budget === false || isLate(run)) return <Badge tone="warn">over budget</Badge>;
  return (
    <Badge tone={run.within_budget ? "good" : "busy"}>{run.within_budget ? "ok" : run.state}</Badge>
  );
}

export function RunTable({ runs }: { runs: Run[] }) {
  const scale = Math.max(...runs.map((run) => figure(run, "end_to_end_ms") ?? 0));
  const columns: Column<Run>[] = [
    { title: "Run", cell: ({ id, tenant, time }) => <Name of={id} to={toRun(id, tenant, time)} /> },
    { title: "Outcome", cell: (run) => <RunState run={run} /> },
    { title: "Began", cell: ({ time }) => moment(time) },
    { title: "Workflow", cell: ({ workflow }) => <Name of={workflow} /> },
    { title: "Tenant", class: "minor", cell: ({ tenant }) => <Name of={tenant} /> },
    {
      title: "End to end",
      class: "number",
      cell: (run) => <Figure row={run} column="end_to_end_ms" bad={isLate(run)} />,
    },
    {
      title: "Stages",
      class: "wide whole",
      cell: (run) => <StageBar row={run} stages={RUN_STAGES} scale={scale} />,
    },
    plainColumn("Calls", "calls", "minor"),
    plainColumn("Cost", "cost_usd", "minor"),
  ];
  return (
    <>
      <Table rows={runs} columns={columns} keyOf={(run) => [run.id, run.tenant, run.time]} />
      <StageKey rows={runs} stages={RUN_STAGES} />
    </>
  );
}
