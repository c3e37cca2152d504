import { figure, label, type Trace } from "../data";
import { moment, printable } from "../format";
import { onPage } from "../place";
import { Badge, Figure, Link, Name } from "./basics";
import { StageBar, StageKey } from "./stages";
import { type Column, plainColumn, Table } from "./table";

export const toCall = (id: string | null) => onPage("calls", { id, run: null });

/** An id may be used again, so a run is also known by its tenant and a time within it. */
export const toRun = (run: string | null, owner: string | null, at: string) =>
  onPage("runs", { id: null, run, owner, at });

export function RunLink({ trace: { run, tenant, time } }: { trace: Trace }) {
  return <Name of={run} to={toRun(run, tenant, time)} />;
}

/** Whether that figure is why it missed its budget. */
export const hasMissed = (trace: Trace, column: string) =>
  !!trace.missed?.includes(`max_${column}`);

const timeColumn = (title: string, column: string, more = ""): Column<Trace> => ({
  title,
  class: `number ${more}`,
  cell: (trace) => <Figure row={trace} column={column} bad={hasMissed(trace, column)} />,
});

const RUN: Column<Trace> = {
  title: "Run",
  class: "minor short",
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
  const columns: Column<Trace>[] = [
    {
      title: "Time",
      cell: (trace) => <Link to={toCall(trace.request_id)}>{moment(trace.time)}</Link>,
    },
    { title: "Outcome", cell: (trace) => <Outcome trace={trace} /> },
    { title: "Workflow", class: "short", cell: (trace) => <Name of={trace.workflow} /> },
    { title: "Tenant", class: "minor short", cell: (trace) => <Name of={trace.tenant} /> },
    { title: "Model", class: "minor short", cell: (trace) => <Name of={label(trace, "model")} /> },
    ...(traces.some(({ run }) => run) ? [RUN] : []),
    timeColumn("First token", "ttft_ms"),
    timeColumn(
      "Per token",
      "tpot_ms",
      traces.some((each) => hasMissed(each, "tpot_ms")) ? "" : "extra",
    ),
    timeColumn("Total", "total_ms"),
    {
      title: "Stages",
      class: "wide whole",
      cell: (trace) => <StageBar row={trace} scale={scale} />,
    },
    plainColumn("In", "input_tokens", "extra"),
    plainColumn("Out", "output_tokens", "extra"),
    plainColumn("Cost", "cost_usd", "minor"),
  ];
  return (
    <>
      <Table rows={traces} columns={columns} keyOf={(trace) => trace.request_id} />
      <StageKey rows={traces} />
    </>
  );
}
