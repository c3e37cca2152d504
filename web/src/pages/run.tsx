// One run: its steps on the wall clock, and its calls.
import { useData } from "../api";
import type { Run as Figures, Trace } from "../data";
import { type Amount, brief, duration, moment } from "../format";
import { Await, Card, Name, type Stat, Stats } from "../parts/basics";
import { percent } from "../parts/budget";
import { CallTable, toCall } from "../parts/call-table";
import { ToFindings } from "../parts/report";
import { isLate, RunState } from "../parts/run-table";
import { Span } from "../parts/stages";

interface Step {
  kind: string;
  name: string | null;
  start_ms: number;
  duration_ms: Amount;
  status: string | null;
  inferred: boolean;
  request_id?: string;
}

interface StoredRun extends Figures {
  steps: Step[];
  traces: Trace[];
}

const statsOf = (run: Figures): Stat[] => [
  {
    title: "End to end",
    column: "end_to_end_ms",
    also: ["target_ms", "is the target"],
    miss: isLate(run) && "over its target",
  },
  { title: "First visible", column: "first_visible_ms" },
  { title: "Models", column: "model_ms", also: ["queue_ms", "in the queue"] },
  { title: "Tools", column: "tool_ms", also: ["retrieval_ms", "of retrieval"] },
  { title: "Cost", column: "cost_usd", also: ["calls", "call|calls"] },
];

function Steps({ run: { steps, target_ms, end_to_end_ms } }: { run: StoredRun }) {
  const ends = steps.map((step) => step.start_ms + (step.duration_ms ?? 0));
  const scale = Math.max(end_to_end_ms ?? 0, ...ends) || 1;
  const target = target_ms != null && target_ms <= scale ? target_ms : null;
  return (
    <>
      <div class="bars">
        {steps.map(({ kind, name, start_ms, duration_ms, status, inferred, request_id }, i) => {
          const hasFailed = ["error", "timeout", "rejected"].includes(status ?? "");
          const story = [kind, inferred && "inferred", status !== "ok" && status].filter(Boolean);
          return (
            <div key={i}>
              <span>
                <Name of={name ?? kind} to={request_id ? toCall(request_id) : undefined} />{" "}
                <small>{story.join(" · ")}</small>
              </span>
              <Span
                from={start_ms / scale}
                length={(duration_ms ?? 0) / scale}
                class={hasFailed ? "stage-retry" : `stage-${kind}`}
              >
                {target != null && (
                  <b class="mark dashes" style={{ left: percent(target / scale) }} />
                )}
              </Span>
              <span>{duration(duration_ms)}</span>
            </div>
          );
        })}
      </div>
      {target != null && (
        <ul class="key">
          <li>
            <i class="mark dashes" /> target {brief(duration(target))}
          </li>
        </ul>
      )}
    </>
  );
}

export function Run({
  id,
  tenant,
  at,
}: {
  id: string;
  tenant?: string | null;
  at?: string | null;
}) {
  const loaded = useData<StoredRun>(`traces/${encodeURIComponent(id)}`, {
    view: "feature",
    tenant,
    at,
  });
  return (
    <Await for={loaded}>
      {(run) => (
        <div class="stack">
          <h2 class="subject">
            <span>
              Run <Name of={run.id} />
            </span>
            <RunState run={run} />
            <small>
              <Name of={run.workflow} />, {moment(run.time)}
            </small>
            <ToFindings workflow={run.workflow} />
          </h2>
          <Stats row={run} stats={statsOf(run)} />
          <Card title="Waterfall">
            <Steps run={run} />
          </Card>
          {run.traces.length > 0 && (
            <Card title="Its calls">
              <CallTable traces={run.traces} />
            </Card>
          )}
        </div>
      )}
    </Await>
  );
}
