import { useState } from "preact/hooks";

import { useData } from "../api";
import type { Job } from "../data";
import { count, duration, moment, printable, titled } from "../format";
import { Await, Badge, Card, Choice, Empty, Link, Name, type Tone } from "../parts/basics";
import { percent } from "../parts/budget";
import { type Column, figureColumn, Table } from "../parts/table";
import { pick, place } from "../place";
import { Cancel, Resume, Review } from "./decide";

const TONES = new Map<string, Tone>([
  ["queued", "plain"],
  ["running", "busy"],
  ["paused", "warn"],
  ["awaiting_approval", "warn"],
  ["succeeded", "good"],
  ["failed", "bad"],
  ["cancelled", "plain"],
  ["rejected", "plain"],
  ["expired", "bad"],
]);

function State({ job: { state, failed } }: { job: Job }) {
  if (state === "succeeded" && failed > 0) return <Badge tone="warn">Partly failed</Badge>;
  return <Badge tone={TONES.get(state) ?? "plain"}>{titled(state)}</Badge>;
}

function Progress({ job: { done, total } }: { job: Job }) {
  return (
    <span class="meter level">
      <span class="track">
        <i style={{ width: percent(done / total) }} />
      </span>
      <small>
        {count(done)} of {count(total)}
      </small>
    </span>
  );
}

function noteOn({ state, failed, waiting_on, eta_s, expires_at, error, approval }: Job): string {
  const notes = [
    failed > 0 && `${count(failed)} failed`,
    state === "running" && waiting_on && `waiting on ${waiting_on}`,
    state === "paused" && `its key was removed · expires ${moment(expires_at)}`,
    state === "running" && eta_s != null && `about ${duration(eta_s * 1000)} left`,
    state === "awaiting_approval" && `expires ${moment(approval?.expires_at)}`,
    (state === "failed" || state === "expired") && error?.code,
    approval?.decided_by && `${approval.decision} by ${approval.decided_by}`,
    approval?.reason,
  ];
  return notes.filter(Boolean).join(" · ");
}

function NoJobs() {
  return (
    <Empty title="No jobs">
      <p>
        Work that is too long to wait for becomes a job: send <code>Prefer: respond-async</code>{" "}
        with a call, or run <code>pacer jobs submit</code>.
      </p>
    </Empty>
  );
}

export function Jobs() {
  const params = place.use();
  const loaded = useData<{ jobs: Job[]; next: string | null }>(
    "jobs",
    pick(params, ["state", "before"]),
  );
  const [open, setOpen] = useState<{ job: Job; Dialog: typeof Cancel } | null>(null);
  const actions = (job: Job) => (
    <span class="actions">
      {job.state === "awaiting_approval" && (
        <button class="primary" onClick={() => setOpen({ job, Dialog: Review })}>
          Review
        </button>
      )}
      {job.state === "paused" && (
        <button class="primary" onClick={() => setOpen({ job, Dialog: Resume })}>
          Resume
        </button>
      )}
      {!job.ended_at && <button onClick={() => setOpen({ job, Dialog: Cancel })}>Cancel</button>}
    </span>
  );
  const columns: Column<Job>[] = [
    { title: "Workflow", cell: (job) => <Name of={job.workflow} /> },
    { title: "State", cell: (job) => <State job={job} /> },
    { title: "Tenant", cell: (job) => <Name of={job.tenant} /> },
    { title: "Created", cell: (job) => moment(job.created_at) },
    { ...figureColumn("Cost", "cost_usd", "spaced"), sort: undefined },
    { title: "Progress", class: "whole", cell: (job) => <Progress job={job} /> },
    { title: "Note", class: "whole prose faint", cell: (job) => printable(noteOn(job)) },
    { title: "Id", class: "minor faint", cell: (job) => <code>{job.id}</code> },
    { title: "Actions", class: "whole number", cell: actions },
  ];
  const states = [...TONES.keys()].map((state): [string, string] => [state, titled(state)]);
  const tools = (
    <Choice
      title="State"
      name="state"
      value={params.state}
      resets={{ before: null }}
      choices={[["", "Any state"], ...states]}
    />
  );
  return (
    <Card title="All jobs" note="the latest first" tools={tools}>
      <Await for={loaded}>
        {({ jobs, next }) => (
          <>
            {jobs.length ? (
              <Table rows={jobs} columns={columns} keyOf={({ id }) => id} tiles />
            ) : (
              <NoJobs />
            )}
            {(next || params.before) && (
              <footer>
                {params.before && <Link to={{ before: null }}>Back to the latest</Link>}
                {next && <Link to={{ before: next }}>Older jobs</Link>}
              </footer>
            )}
          </>
        )}
      </Await>
      {open && <open.Dialog job={open.job} onClose={() => setOpen(null)} />}
    </Card>
  );
}
