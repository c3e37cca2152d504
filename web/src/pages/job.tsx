// One job: how it stands, why items failed, and its results.
import { useEffect, useState } from "preact/hooks";

import { asFailure, download, Failure, firstLines, type Loaded, request, useData } from "../api";
import type { Job } from "../data";
import { count, duration, moment, plural, printable, titled } from "../format";
import { Action } from "../parts/action";
import { Await, Badge, Card, Facts, Figure, Link, Name, type Tone } from "../parts/basics";
import { Level } from "../parts/budget";
import { type OpenDialog, useDialog } from "../parts/change";
import { Cut } from "../parts/paging";
import { type Column, Table } from "../parts/table";
import { Cancel, Resume, Review } from "./decide";
import { toTenant } from "./usage";

const FAILURES_SHOWN = 100;

export const TONES = new Map<string, Tone>([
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

export function State({ job: { state, failed, total } }: { job: Job }) {
  if (state !== "succeeded" || !failed)
    return <Badge tone={TONES.get(state) ?? "plain"}>{titled(state)}</Badge>;
  const isMost = 2 * failed > total;
  return <Badge tone={isMost ? "bad" : "warn"}>{isMost ? "Mostly" : "Partly"} failed</Badge>;
}

export function Progress({ job: { done, failed, total } }: { job: Job }) {
  return (
    <Level part={done / total} failed={failed / total}>
      {count(done)} of {count(total)}
    </Level>
  );
}

export function noteOn(job: Job): string {
  const { state, failed, waiting_on, eta_s, expires_at, error, approval, summary } = job;
  const codes = Object.entries(summary?.errors ?? {});
  const causes = codes.map(([code, items]) =>
    codes.length > 1 ? `${count(items)} ${code}` : code,
  );
  const notes = [
    failed > 0 && `${count(failed)} failed${causes.length ? `: ${causes.join(", ")}` : ""}`,
    state === "running" && waiting_on && `waiting on ${waiting_on}`,
    state === "paused" && `its key was removed · expires ${moment(expires_at)}`,
    state === "running" && eta_s != null && `about ${duration(eta_s * 1000)} left`,
    state === "awaiting_approval" && `expires ${moment(approval?.expires_at)}`,
    !failed && error?.code,
    approval?.decided_by && `${approval.decision} by ${approval.decided_by}`,
    approval?.reason,
  ];
  return printable(notes.filter(Boolean).join(" · "));
}

/** A batch has two files in place of the results. */
async function pathOf({ id, batch }: Job, part: "output" | "error"): Promise<string> {
  if (!batch) return `jobs/${id}/results${part === "error" ? "?only=failed" : ""}`;
  const file = (await (await request(`../v1/batches/${batch}`)).json())[`${part}_file_id`];
  if (file) return `../v1/files/${file}/content`;
  throw new Failure(404, `This batch has no ${part} file, or is still writing it.`);
}

function Save({ job, part }: { job: Job; part: "output" | "error" }) {
  const name = `${job.id}${part === "error" ? "-failures" : ""}.jsonl`;
  const save = async () => {
    await download(await pathOf(job, part), {}, name);
    return job.ended_at ? `Saved ${name}.` : `Saved ${name}, with what is done so far.`;
  };
  return (
    <Action act={save} readOnly label={`Download the ${part === "error" ? "failures" : "results"}`}>
      {part === "error" ? "Download" : "Results"}
    </Action>
  );
}

export function Actions({ job, open }: { job: Job; open: OpenDialog }) {
  const opens = (Dialog: typeof Cancel) => () => open((rest) => <Dialog job={job} {...rest} />);
  const hasResults = job.batch ? job.ended_at && job.done > job.failed : job.done > 0;
  return (
    <span class="actions">
      {job.state === "awaiting_approval" && (
        <button class="primary" onClick={opens(Review)}>
          Review
        </button>
      )}
      {job.state === "paused" && (
        <button class="primary" onClick={opens(Resume)}>
          Resume
        </button>
      )}
      {hasResults && job.state !== "awaiting_approval" && <Save job={job} part="output" />}
      {!job.ended_at && <button onClick={opens(Cancel)}>Cancel</button>}
    </span>
  );
}

interface Fault {
  code?: string | null;
  message?: string;
}
interface Reply {
  request_id?: string | null;
  status?: number;
  status_code?: number;
  body?: { error?: Fault };
}
/** A line of a job's results, or of a batch's error file. */
interface Result extends Reply {
  index?: number;
  custom_id: unknown;
  response?: Reply | null;
  error?: Fault | null;
}

function failureOf(line: string) {
  const result: Result = JSON.parse(line);
  const reply = result.response ?? result;
  const { code, message } = result.error ?? reply.body?.error ?? {};
  return {
    item: String(result.custom_id ?? result.index),
    cause: [reply.status ?? reply.status_code, code].filter(Boolean).join(" "),
    message: String(message ?? JSON.stringify(reply.body)),
    call: reply.request_id,
  };
}
type Failed = ReturnType<typeof failureOf>;

const FAILURE_COLUMNS: Column<Failed>[] = [
  {
    title: "Item",
    cell: ({ item, call }) => (
      <Name of={item} to={call ? { page: "calls", id: call } : undefined} />
    ),
  },
  { title: "Error", cell: ({ cause }) => <Name of={cause} /> },
  { title: "Reason", class: "whole prose fill", cell: ({ message }) => printable(message) },
];

function Failures({ job }: { job: Job }) {
  const [loaded, setLoaded] = useState<Loaded<Failed[]>>({ busy: true });
  useEffect(() => {
    const load = async () => firstLines(await request(await pathOf(job, "error")), FAILURES_SHOWN);
    load()
      .then((lines) => setLoaded({ data: lines.map(failureOf), busy: false }))
      .catch((error) => setLoaded({ failure: asFailure(error), busy: false }));
    // After a failure, each new answer about the job is a turn to try again.
  }, [Math.min(job.failed, FAILURES_SHOWN), job.state, loaded.failure && job]);
  return (
    <Card title="Failures" tools={<Save job={job} part="error" />}>
      <Await for={loaded}>
        {(rows) => (
          <>
            <Table rows={rows} columns={FAILURE_COLUMNS} keyOf={(row) => [row.item, row.call]} />
            <Cut shown={rows.length} total={job.failed} of="failures">
              The download has all.
            </Cut>
          </>
        )}
      </Await>
    </Card>
  );
}

function Summary({ job }: { job: Job }) {
  const [dialog, open] = useDialog();
  const { summary, error } = job;
  return (
    <Card title="Job" note={job.id} tools={<Actions job={job} open={open} />}>
      <Facts
        of={[
          ["State", <State job={job} />],
          ["Progress", <Progress job={job} />],
          ["Succeeded", summary ? plural(summary.succeeded, "item") : "–"],
          ["Failed", plural(job.failed, "item")],
          ["Workflow", <Name of={job.workflow} />],
          ["Tenant", <Name of={job.tenant} to={toTenant(job.tenant)} />],
          ["Cost", <Figure row={job} column="cost_usd" />],
          ["Created", moment(job.created_at)],
          ["Ended", moment(job.ended_at)],
        ]}
      />
      {(noteOn(job) || error) && (
        <footer>{[noteOn(job), error?.message].filter(Boolean).join(". ")}</footer>
      )}
      {dialog}
    </Card>
  );
}

export function OneJob({ id }: { id: string }) {
  return (
    <div class="stack">
      <Link to={{ page: "jobs" }}>← All jobs</Link>
      <Await for={useData<Job>(`jobs/${encodeURIComponent(id)}`)}>
        {(job) => (
          <div class="stack">
            <Summary job={job} />
            {job.failed > 0 && (!job.batch || job.ended_at) && <Failures job={job} />}
          </div>
        )}
      </Await>
    </div>
  );
}
