// Actions. Each one ends by telling what it did, or why it did nothing.
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { asFailure, download, refreshAll } from "../api";
import { printable } from "../format";
import type { Params } from "../place";
import { shared } from "../shared";
import { type Parent, Problem, type Tone } from "./basics";

/** A sentence, which is good news unless it has a tone. */
export type Told = string | { text: string; tone: Tone };

const GOOD_NEWS_MS = 15_000;
const latest = shared<{ text: string; tone: Tone } | null>(null);

export function tell(told: Told, tone: Tone = "good") {
  const news = typeof told === "string" ? { text: told, tone } : told;
  latest.set(news);
  if (news.tone === "good")
    setTimeout(() => latest.get() === news && latest.set(null), GOOD_NEWS_MS);
}

/** Always on the page, as screen readers announce only changes to a region that they know. */
export function News() {
  const news = latest.use();
  return (
    <div class="told" role="status" aria-label="Result">
      {news && (
        <p class={news.tone}>
          {printable(news.text)}
          <button class="quiet" onClick={() => latest.set(null)}>
            Dismiss
          </button>
        </p>
      )}
    </div>
  );
}

/** Runs one piece of work at a time, so that a double click acts once. */
function useWork(onFailure: (message: string) => void) {
  const [busy, setBusy] = useState(false);
  const run = async (work: () => Promise<void>) => {
    if (busy) return;
    setBusy(true);
    await work().catch((error) => onFailure(asFailure(error).message));
    setBusy(false);
  };
  return [busy, run] as const;
}

interface Button extends Parent {
  class?: string;
  label?: string;
}

export function Action(props: Button & { act: () => Promise<Told>; readOnly?: boolean }) {
  const [busy, run] = useWork((message) => tell(message, "bad"));
  const press = async () => {
    await run(async () => tell(await props.act()));
    if (!props.readOnly) refreshAll();
  };
  return (
    <button
      type="button"
      class={props.class}
      aria-label={props.label}
      aria-disabled={busy}
      onClick={press}
    >
      {props.children}
    </button>
  );
}

export function Download(props: Button & { path: string; params?: Params; name: string }) {
  const { path, params = {}, name } = props;
  const save = () => download(path, params, name).then(() => `Saved ${name}.`);
  return <Action {...props} act={save} readOnly />;
}

export function Csv({ path, params }: { path: string; params: Params }) {
  return (
    <Download
      class="quiet"
      label="Download as CSV"
      path={path}
      params={{ ...params, format: "csv" }}
      name={`pacer-${path}.csv`}
    >
      CSV
    </Download>
  );
}

/** A modal form. Each button's value names its action, and one without a value closes it. It stays
 * open if `act` gives null or fails, and closes with nothing to tell if it gives "". */
export function Dialog(
  props: Parent & {
    title: string;
    act: (action: string, form: FormData) => Promise<Told | null>;
    onClose: () => void;
  },
) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [problem, setProblem] = useState("");
  const [busy, run] = useWork((message) =>
    dialog.current?.open ? setProblem(message) : tell(message, "bad"),
  );
  useLayoutEffect(() => dialog.current?.showModal(), []);
  // A problem comes last, which in a long form on a phone is out of view.
  useLayoutEffect(() => {
    if (problem) dialog.current?.scrollTo(0, dialog.current.scrollHeight);
  }, [problem]);
  const submit = async (event: SubmitEvent) => {
    event.preventDefault();
    const action = (event.submitter as HTMLButtonElement | null)?.value;
    if (!action) return dialog.current?.close();
    setProblem("");
    await run(async () => {
      const told = await props.act(action, new FormData(event.target as HTMLFormElement));
      if (told === null) return;
      dialog.current?.close();
      if (told) tell(told);
    });
    refreshAll();
  };
  return (
    <dialog ref={dialog} aria-label={props.title} onClose={props.onClose}>
      <form class="form" onSubmit={submit} aria-busy={busy}>
        <h2 class="subject">{props.title}</h2>
        {props.children}
        {problem && <Problem>{printable(problem)}</Problem>}
      </form>
    </dialog>
  );
}
