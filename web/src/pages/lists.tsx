// The lists of runs and of calls, their search, and the way to one of them.
import type { ComponentChildren } from "preact";

import { useData } from "../api";
import type { Listed } from "../data";
import { duration, moment, printable } from "../format";
import { Csv } from "../parts/action";
import { Await, Card, Choice, Empty, Link, Name } from "../parts/basics";
import { CallTable } from "../parts/call-table";
import { Cut, Pager, useHold } from "../parts/paging";
import { Widen } from "../parts/report";
import { RunTable } from "../parts/run-table";
import { useField } from "../parts/scope";
import { FIRST_PAGES, go, NARROWING, type Params, pick, place, useScope } from "../place";
import { Call } from "./call";
import { Run } from "./run";

const STATUSES = "ok truncated error timeout rejected cancelled".split(" ");
const PAGE_ROWS = 50;
const REQUEST_ID = /^req_[0-9a-f]{16}$/;

interface Kind {
  title: string;
  of: "runs" | "calls";
  params: Params;
  /** The parameters that narrow it and have no control of their own. */
  chips: string[];
  rows: (answer: Listed) => unknown[];
  table: (answer: Listed) => ComponentChildren;
}

const RUNS: Kind = {
  title: "Runs",
  of: "runs",
  params: { view: "feature" },
  chips: NARROWING.runs,
  rows: ({ runs }) => runs ?? [],
  table: ({ runs }) => <RunTable runs={runs ?? []} />,
};
const CALLS: Kind = {
  title: "Calls",
  of: "calls",
  params: {},
  chips: NARROWING.calls,
  rows: ({ traces }) => traces ?? [],
  table: ({ traces }) => <CallTable traces={traces ?? []} />,
};

function Chips({ names }: { names: string[] }) {
  const params = place.use();
  const chip = (name: string) => {
    const over = name === "step" && params.step_over_ms;
    const remove = () => go({ ...FIRST_PAGES, [name]: null, ...(over && { step_over_ms: null }) });
    return (
      <button key={name} class="set chip" title="Remove" onClick={remove}>
        {name}: {printable(params[name] ?? "")}
        {over && `, over ${duration(Number(over))}`} ×
      </button>
    );
  };
  return names.filter((name) => params[name]).map(chip);
}

function Search({ name, words }: { name: string; words: string }) {
  const field = useField(name);
  const find = (event: SubmitEvent) => {
    event.preventDefault();
    const text = String(new FormData(event.target as HTMLFormElement).get("text")).trim();
    go({ ...FIRST_PAGES, [name]: text });
  };
  return (
    <form role="search" onSubmit={find}>
      <input name="text" type="search" placeholder={words} aria-label={words} ref={field} />
    </form>
  );
}

function Choices() {
  const params = place.use();
  const choice = (title: string, name: string, choices: Record<string, string>) => (
    <Choice
      {...{ title, name }}
      value={params[name]}
      resets={FIRST_PAGES}
      choices={Object.entries(choices)}
    />
  );
  const statuses = Object.fromEntries(STATUSES.map((status) => [status, status]));
  return (
    <>
      {choice("Status", "status", { "": "Any status", ...statuses })}
      {choice("Budget", "within_budget", {
        "": "Any result",
        false: "Not in budget",
        true: "In budget",
      })}
      {!params.step && choice("Order", "order", { "": "Latest first", slowest: "Slowest first" })}
    </>
  );
}

function Older({ kind, name, answer }: { kind: Kind; name?: string; answer: Listed }) {
  const reached = answer.searched_from;
  return (
    <Pager of={kind.of} name={name} next={answer.next}>
      {reached && <span>This search reached back to {moment(reached)}.</span>}
    </Pager>
  );
}

/** Whatever the range and the filters. Ids may be used again, so there can be many. */
function Matches({ kind, id }: { kind: Kind; id: string }) {
  const [held, hold] = useHold();
  const cursor = `before_${kind.of}`;
  const loaded = useData<Listed>(
    "traces",
    { ...kind.params, id, before: place.use()[cursor] },
    held,
  );
  return (
    <Card title={`${kind.title} with this id`} note="at any time">
      <Await for={loaded}>
        {(answer) => (
          <>
            <div {...hold}>
              {kind.rows(answer).length ? kind.table(answer) : <p class="faint">None.</p>}
            </div>
            <Older kind={kind} name={cursor} answer={answer} />
          </>
        )}
      </Await>
    </Card>
  );
}

function List({ kind }: { kind: Kind }) {
  const params = place.use();
  const own = [
    "status",
    "within_budget",
    ...kind.chips,
    ...(kind === RUNS ? ["search", "step_over_ms"] : []),
  ];
  const all = { ...useScope(), ...kind.params, ...pick(params, own) };
  const [held, hold] = useHold();
  const loaded = useData<Listed>("traces", { ...all, ...pick(params, ["order", "before"]) }, held);
  const tools = (
    <>
      <Chips names={kind.chips} />
      {kind === RUNS ? (
        <Search name="search" words="Run id or user" />
      ) : (
        <Search name="id" words="Request or run id" />
      )}
      <Choices />
      {kind === CALLS && <Csv path="traces" params={all} />}
    </>
  );
  const body = (answer: Listed) => {
    const shown = kind.rows(answer).length;
    return (
      <>
        <div {...hold}>{shown > 0 && kind.table(answer)}</div>
        {!shown && <Nothing kind={kind} />}
        {params.order === "slowest" && shown === PAGE_ROWS && (
          <Cut shown={shown} of={`${kind.of}, the slowest`}>
            <Link to={{ ...FIRST_PAGES, order: null }}>List them all, latest first</Link>
          </Cut>
        )}
        <Older kind={kind} answer={answer} />
      </>
    );
  };
  return (
    <Card title={kind.title} tools={tools}>
      <Await for={loaded}>{body}</Await>
    </Card>
  );
}

function Nothing({ kind }: { kind: Kind }) {
  const { search } = place.use();
  return (
    <Empty title={`No ${kind.of} match`}>
      {search && <Link to={{ id: search }}>Look for this id at any time</Link>}
      <Widen />
    </Empty>
  );
}

function One({ id }: { id: string }) {
  if (REQUEST_ID.test(id)) return <Call id={id} />;
  return (
    <>
      <h2 class="subject">
        <Name of={id} />
      </h2>
      <Matches kind={RUNS} id={id} />
      <Matches kind={CALLS} id={id} />
    </>
  );
}

function ListOrOne({ kind }: { kind: Kind }) {
  const { id, run, owner, at } = place.use();
  if (!id && !run) return <List kind={kind} />;
  const none = pick({}, ["id", "run", "owner", "at", "before_runs", "before_calls"]);
  return (
    <div class="stack">
      <p>
        <Link to={none}>← All {kind.of}</Link>
      </p>
      {id ? <One id={id} /> : <Run id={run ?? ""} tenant={owner} at={at} />}
    </div>
  );
}

export const Runs = () => <ListOrOne kind={RUNS} />;
export const Calls = () => <ListOrOne kind={CALLS} />;
