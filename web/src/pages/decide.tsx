// The dialogs that cancel, resume, approve and reject a job. Another may have decided meanwhile, so
// each goes by the job as it is now, and tells what came of it.
import { useEffect, useState } from "preact/hooks";

import { accessKey, asFailure, Failure, request, send, useData } from "../api";
import type { Job } from "../data";
import { count, plural, printable, printableLines } from "../format";
import { Dialog } from "../parts/action";
import { Name, Problem } from "../parts/basics";
import { Change, type Closable, nothingDone, textOf } from "../parts/change";
import { KeyField } from "../parts/unlock";

const ANSWERS_AT_A_TIME = 50;

interface Props extends Closable {
  job: Job;
}

function Subject({ job }: { job: Job }) {
  return (
    <p class="faint">
      <Name of={job.workflow} /> for <Name of={job.tenant} />, <code>{job.id}</code>
    </p>
  );
}

/** What has become of a job, to follow "it". */
function fateOf({ state, approval }: Job): string {
  const by = approval?.decided_by ? ` by ${approval.decided_by}` : "";
  if (approval?.decision === "approved") return `was approved${by}, and its answers are released`;
  if (state === "cancelled" || state === "rejected") return `was ${state} already${by && `,${by}`}`;
  return /ed$/.test(state) ? `has ${state}` : `is ${state.replace("_", " ")}`;
}

export function Cancel({ job, onClose }: Props) {
  const act = async () => {
    const { changed, answer } = await send<Job>("POST", `jobs/${job.id}/cancel`);
    if (!changed) return nothingDone(`Nothing was cancelled: the job ${fateOf(answer)}.`);
    const dropped =
      answer.approval && `, and ${plural(answer.approval.withheld, "answer")} dropped`;
    return `Cancelled the job, with ${plural(answer.total - answer.done, "item")} not run${dropped ?? ""}.`;
  };
  const words = { title: "Cancel this job?", verb: "Cancel the job", keep: "Keep it" };
  return (
    <Change {...words} danger act={act} onClose={onClose}>
      <Subject job={job} />
      <p>
        Done: {count(job.done)} of {plural(job.total, "item")}. No more will run, and any answer
        that awaits approval is dropped.
      </p>
    </Change>
  );
}

export function Resume({ job, onClose }: Props) {
  const act = async () => {
    const { changed, answer } = await send<Job>("POST", `jobs/${job.id}/resume`);
    return changed
      ? `Resumed the job, with ${plural(answer.total - answer.done, "item")} to run.`
      : nothingDone(`Nothing was resumed: the job ${fateOf(answer)}.`);
  };
  const words = { title: "Resume this job?", verb: "Resume the job", keep: "Leave it paused" };
  return (
    <Change {...words} act={act} onClose={onClose}>
      <Subject job={job} />
      <p>
        The key that submitted it was removed. The rest, {plural(job.total - job.done, "item")},
        will run at its tenant's cost. If that key was leaked, cancel the job instead.
      </p>
    </Change>
  );
}

type Parts = string | null | { text?: string; refusal?: string; content?: Parts }[];

interface Withheld {
  index: number;
  custom_id: unknown;
  tool_calls: { name: string | null; arguments: unknown }[];
  body: {
    choices?: { text?: string; message?: { content?: Parts; refusal?: string } }[];
    content?: Parts;
    output?: Parts;
  } | null;
}

/** An approver must see the digits that the model wrote, and not the nearest double. */
function parseExactly(line: string): Withheld {
  const { rawJSON } = JSON as { rawJSON?: (source: string) => unknown };
  return JSON.parse(line, (_, value, context?: { source: string }) =>
    typeof value === "number" && rawJSON && context && String(value) !== context.source
      ? rawJSON(context.source)
      : value,
  );
}

function textIn(parts: Parts | undefined): string {
  if (!Array.isArray(parts)) return typeof parts === "string" ? parts : "";
  const texts = parts.map((part) => part?.text ?? part?.refusal ?? textIn(part?.content));
  return texts.filter(Boolean).join("\n\n");
}

function Answer({ line }: { line: string }) {
  const { index, custom_id, tool_calls, body } = parseExactly(line);
  const choices = body?.choices?.map(({ text, message }) => message ?? { text });
  const said = textIn(choices ?? body?.content ?? body?.output);
  const shown = (value: unknown) =>
    printableLines(typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2));
  const [isOpen, setOpen] = useState(!said && !tool_calls.length);
  return (
    <li class="excerpt">
      <h3>
        Item {index} {custom_id != null && <small>{shown(custom_id)}</small>}
      </h3>
      {said && <p class="said">{printableLines(said)}</p>}
      {tool_calls.map(({ name, arguments: given }, i) => (
        <div key={i}>
          Calls <b>{printable(name ?? "a tool")}</b> with
          <pre>{shown(given)}</pre>
        </div>
      ))}
      <details open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
        <summary>The whole answer, as JSON</summary>
        {isOpen && <pre>{shown(body)}</pre>}
      </details>
    </li>
  );
}

function Answers({ lines }: { lines: string[] }) {
  const [shown, setShown] = useState(ANSWERS_AT_A_TIME);
  return (
    <>
      <ol class="answers" tabIndex={0} aria-label="Withheld answers">
        {lines.slice(0, shown).map((line, i) => (
          <Answer key={i} line={line} />
        ))}
      </ol>
      {lines.length > shown && (
        <p class="notice">
          These are {count(shown)} of the {count(lines.length)} answers that a decision covers.
          <button type="button" onClick={() => setShown(shown + ANSWERS_AT_A_TIME)}>
            Show more
          </button>
        </p>
      )}
    </>
  );
}

/** An admin need not be an approver. A key given here is forgotten with the dialog. */
function useWithheld(id: string) {
  const [seen, setSeen] = useState<{ key?: string; lines?: string[]; failure?: Failure }>({});
  const look = async (key: string) => {
    const text = await (await request(`jobs/${id}/withheld`, {}, key)).text();
    setSeen({ key, lines: text.split("\n").filter(Boolean) });
  };
  useEffect(() => {
    look(accessKey.get()).catch((error) => setSeen({ failure: asFailure(error) }));
  }, []);
  return { ...seen, look };
}

export function Review({ job: first, onClose }: Props) {
  const job = useData<Job>(`jobs/${first.id}`).data ?? first;
  const { key, lines, failure, look } = useWithheld(job.id);
  const answers = plural(job.approval?.withheld, "answer");
  const act = async (action: string, form: FormData) => {
    if (action === "look") return look(textOf(form, "key")).then(() => null);
    const reason = { reason: textOf(form, "reason") || null };
    const verb = action === "approve" ? "approved" : "rejected";
    const sent = await send<Job>("POST", `jobs/${job.id}/${action}`, reason, key).catch((error) => {
      const { status, message } = asFailure(error);
      throw status === 409 ? new Failure(status, `Nothing was ${verb}. ${message}`) : error;
    });
    if (!sent.changed) return nothingDone(`Nothing was changed: the job ${fateOf(sent.answer)}.`);
    return `The job is ${verb}, and ${answers} ${action === "approve" ? "released" : "dropped"}.`;
  };
  const isOpen = job.state === "awaiting_approval";
  const needsKey = isOpen && failure?.status === 403;
  return (
    <Dialog title={`Release ${answers}?`} act={act} onClose={onClose}>
      <Subject job={job} />
      {!isOpen && <p class="notice">There is nothing to decide: it {printable(fateOf(job))}.</p>}
      {needsKey && <KeyField>An approver's key</KeyField>}
      {failure && failure.status !== 403 && <Problem>{printable(failure.message)}</Problem>}
      {lines && <Answers lines={lines} />}
      {isOpen && lines && (
        <label>
          Reason, for the record
          <textarea name="reason" rows={2} maxLength={300} />
        </label>
      )}
      <p class="actions">
        {needsKey && (
          <button key="look" class="primary" value="look">
            Show the answers
          </button>
        )}
        {isOpen && lines && (
          <>
            <button class="primary" value="approve">
              Approve
            </button>
            <button class="danger" value="reject">
              Reject
            </button>
          </>
        )}
        <button key="close" formNoValidate>
          Close
        </button>
      </p>
    </Dialog>
  );
}
