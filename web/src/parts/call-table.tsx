import { figure, label, type Trace } from "../data";
import { moment, printable } from "../format";
import { Badge, Link, Name } from "./basics";
import { StageBar, StageKey } from "./stages";
import { type Column, figureColumn, Table } from "./table";

export function RunLink({ trace: { run, tenant } }: { trace: Trace }) {
  return <Name of={run} to={{ id: null, run, owner: tenant }} />;
}

const RUN: Column<Trace> = {
  title: "Run",
  class: "minor",
  cell: (trace) => <RunLink trace={trace} />,
};

export function Outcome({ trace }: { trace: Trace }) {
  if (trace.within_budget) return <Badge tone="good">ok</Badge>;
  const isAnswered = trace.status === "ok" || trace.status === "truncated";
  const words = trace.status === "ok" ? "over budget" : isAnswered ? null : trace.error_code;
  const tone = trace.counted_apart ? "plain" : isAnswered ? "warn" : "bad";
  return <Badge tone={tone}>{printable(words ?? trace.status)}</Badge>;
}

export function CallTable({ traces }: { traces: Trace[] }) {
  const scale = Math.max(...traces.map((trace) => figure(trace, "total_ms") ?? 0));
  const plain = (title: string, column: string, more?: string) => ({
    ...figureColumn(title, column, more),
    sort: undefined,
  });
  const columns: Column<Trace>[] = [
    {
      title: "Time",
      cell: (trace) => <Link to={{ id: trace.request_id, run: null }}>{moment(trace.time)}</Link>,
    },
    { title: "Workflow", cell: (trace) => <Name of={trace.workflow} /> },
    { title: "Tenant", class: "minor", cell: (trace) => <Name of={trace.tenant} /> },
    { title: "Model", class: "minor", cell: (trace) => <Name of={label(trace, "model")} /> },
    ...(traces.some(({ run }) => run) ? [RUN] : []),
    { title: "Outcome", cell: (trace) => <Outcome trace={trace} /> },
    plain("First token", "ttft_ms", "minor"),
    plain("Total", "total_ms"),
    { title: "Stages", class: "wide", cell: (trace) => <StageBar row={trace} scale={scale} /> },
    plain("In", "input_tokens", "minor"),
    plain("Out", "output_tokens", "minor"),
    plain("Cost", "cost_usd", "minor"),
  ];
  return (
    <>
      <Table rows={traces} columns={columns} keyOf={(trace) => trace.request_id} />
      <StageKey rows={traces} />
    </>
  );
}
