import { useData } from "../api";
import type { Job } from "../data";
import { moment, titled } from "../format";
import { Await, Card, Choice, Empty, Link, Name } from "../parts/basics";
import { useDialog } from "../parts/change";
import { Pager } from "../parts/paging";
import { type Column, plainColumn, Table } from "../parts/table";
import { pick, place } from "../place";
import { Actions, noteOn, OneJob, Progress, State, TONES } from "./job";

const STATES = [...TONES.keys()].map((state): [string, string] => [state, titled(state)]);

function NoJobs() {
  if (place.use().state)
    return (
      <Empty title="No job is in that state">
        <Link to={{ state: null, before: null }}>Show all jobs</Link>
      </Empty>
    );
  return (
    <Empty title="No jobs">
      <p>
        Work that is too long to wait for becomes a job: send <code>Prefer: respond-async</code>{" "}
        with a call, or run <code>pacer jobs submit</code>.
      </p>
    </Empty>
  );
}

/** Two names in one cell leave room for the buttons. */
function Subject({ job }: { job: Job }) {
  return (
    <span class="two-lines" title={job.id}>
      <span>
        <Name of={job.workflow} to={{ page: "jobs", id: job.id }} />
      </span>
      <small>
        <Name of={job.tenant} />
      </small>
    </span>
  );
}

function AllJobs() {
  const params = place.use();
  const query = pick(params, ["state", "before"]);
  const loaded = useData<{ jobs: Job[]; next: string | null }>("jobs", query);
  const [dialog, open] = useDialog();
  const columns: Column<Job>[] = [
    { title: "Workflow and tenant", cell: (job) => <Subject job={job} /> },
    { title: "State", cell: (job) => <State job={job} /> },
    { title: "Created", cell: (job) => moment(job.created_at) },
    plainColumn("Cost", "cost_usd", "spaced"),
    { title: "Progress", class: "whole", cell: (job) => <Progress job={job} /> },
    { title: "Note", class: "whole prose fill faint", cell: noteOn },
    { title: "Id", class: "extra faint", cell: (job) => <code>{job.id}</code> },
    { title: "Actions", class: "whole number", cell: (job) => <Actions job={job} open={open} /> },
  ];
  const tools = (
    <Choice
      title="State"
      name="state"
      value={params.state}
      resets={{ before: null }}
      choices={[["", "Any state"], ...STATES]}
    />
  );
  return (
    <Card title="All jobs" note="the latest first" tools={tools}>
      <Await for={loaded}>
        {({ jobs, next }) => (
          <>
            {jobs.length ? (
              <Table rows={jobs} columns={columns} keyOf={({ id }) => id} />
            ) : (
              <NoJobs />
            )}
            <Pager of="jobs" next={next} />
          </>
        )}
      </Await>
      {dialog}
    </Card>
  );
}

export function Jobs() {
  const { id } = place.use();
  return id ? <OneJob key={id} id={id} /> : <AllJobs />;
}
