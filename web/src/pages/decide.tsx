// The dialogs that cancel, resume, approve and reject a job.
import { useEffect, useRef, useState } from "preact/hooks";

import { accessKey, asFailure, refreshAll, request } from "../api";
import type { Job, Withheld } from "../data";
import { count, printable, printableLines } from "../format";
import { Name, type Parent, Problem } from "../parts/basics";
import { KEY_PATTERN } from "../parts/unlock";

interface Props {
  job: Job;
  onClose: () => void;
}

/** Each button of the form names its action. `act` gives true when the dialog's work is done. */
function Dialog(
  props: Props &
    Parent & { title: string; act: (action: string, form: FormData) => Promise<boolean> },
) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [problem, setProblem] = useState("");
  useEffect(() => dialog.current?.showModal(), []);
  const submit = async (event: SubmitEvent) => {
    event.preventDefault();
    const action = (event.submitter as HTMLButtonElement).value;
    try {
      setProblem("");
      if (!action || (await props.act(action, new FormData(event.target as HTMLFormElement))))
        dialog.current?.close();
    } catch (error) {
      setProblem(asFailure(error).message);
    }
    refreshAll();
  };
  return (
    <dialog ref={dialog} class="broad" aria-label={props.title} onClose={props.onClose}>
      <form class="form" onSubmit={submit}>
        <h2 class="subject">{props.title}</h2>
        <p class="faint">
          <Name of={props.job.workflow} /> for <Name of={props.job.tenant} />,{" "}
          <code>{props.job.id}</code>
        </p>
        {props.children}
        {problem && <Problem>{printable(problem)}</Problem>}
      </form>
    </dialog>
  );
}

export function Cancel(props: Props) {
  const { id, done, total } = props.job;
  const cancel = async () => !!(await request(`jobs/${id}/cancel`, { method: "POST" }));
  return (
    <Dialog {...props} title="Cancel this job?" act={cancel}>
      <p>
        {count(done)} of {count(total)} items are done. No more will run, and any answer that awaits
        approval is dropped.
      </p>
      <p class="actions">
        <button>Keep it</button>
        <button class="danger" value="cancel">
          Cancel the job
        </button>
      </p>
    </Dialog>
  );
}

export function Resume(props: Props) {
  const { id, done, total } = props.job;
  const resume = async () => !!(await request(`jobs/${id}/resume`, { method: "POST" }));
  return (
    <Dialog {...props} title="Resume this job?" act={resume}>
      <p>
        The key that submitted it was removed. Its other {count(total - done)} items will run at its
        tenant's cost. If that key was leaked, cancel the job instead.
      </p>
      <p class="actions">
        <button>Leave it paused</button>
        <button class="primary" value="resume">
          Resume the job
        </button>
      </p>
    </Dialog>
  );
}

/** An approver must see the digits that the model wrote, and not the nearest double. */
function parseExactly(text: string): Job {
  const { rawJSON } = JSON as { rawJSON?: (source: string) => unknown };
  return JSON.parse(text, (_, value, context?: { source: string }) =>
    typeof value === "number" && rawJSON && context && String(value) !== context.source
      ? rawJSON(context.source)
      : value,
  );
}

function Answer({ item }: { item: Withheld }) {
  const text = (value: unknown) =>
    printableLines(typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2));
  return (
    <div class="withheld">
      {item.tool_calls.map(({ name, arguments: given }, i) => (
        <div key={i}>
          Calls <b>{printable(name ?? "a tool")}</b> with
          <pre>{text(given)}</pre>
        </div>
      ))}
      <details open={!item.tool_calls.length}>
        <summary>The whole answer to item {item.index}</summary>
        <pre>{text(item.body)}</pre>
      </details>
    </div>
  );
}

export function Review(props: Props) {
  const { id, approval } = props.job;
  // An admin need not be an approver. A key given here is forgotten with the dialog.
  const [seen, setSeen] = useState<{ key: string; items?: Withheld[] } | null>(null);
  const look = async (key: string) => {
    const job = parseExactly(await (await request(`jobs/${id}`, {}, key)).text());
    setSeen({ key, items: job.approval?.items });
  };
  useEffect(() => void look(accessKey.get()).catch(() => setSeen({ key: accessKey.get() })), []);
  const act = async (action: string, form: FormData) => {
    if (action === "look") return look(String(form.get("key")).trim()).then(() => false);
    const body = JSON.stringify({ reason: form.get("reason") || null });
    return !!(await request(`jobs/${id}/${action}`, { method: "POST", body }, seen?.key));
  };
  const unseen = (approval?.withheld ?? 0) - (seen?.items?.length ?? 0);
  return (
    <Dialog {...props} title="Release this answer?" act={act}>
      {seen && !seen.items && (
        <label>
          {seen.key === accessKey.get()
            ? "An approver's key"
            : "That key is no approver's. Give another"}
          <input name="key" type="password" required pattern={KEY_PATTERN} autoComplete="off" />
        </label>
      )}
      {seen?.items?.map((item) => (
        <Answer key={item.index} item={item} />
      ))}
      {seen?.items && unseen > 0 && (
        <p class="notice">
          The decision also covers {count(unseen)} answers that are not shown here.
        </p>
      )}
      {seen?.items && (
        <label>
          Reason, for the record
          <textarea name="reason" rows={2} maxLength={300} />
        </label>
      )}
      <p class="actions">
        {seen && !seen.items && (
          <button class="primary" value="look">
            Show the answer
          </button>
        )}
        <button formNoValidate>Close</button>
        {seen?.items && (
          <button class="danger" value="reject">
            Reject
          </button>
        )}
        {seen?.items && (
          <button class="primary" value="approve">
            Approve
          </button>
        )}
      </p>
    </Dialog>
  );
}
