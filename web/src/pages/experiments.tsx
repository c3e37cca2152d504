// What each experiment has found, and on what evidence.
import { send, useData } from "../api";
import {
  type Amount,
  brief,
  count,
  duration,
  type Format,
  moment,
  money,
  plural,
  printable,
  printableLines,
  share,
  titled,
} from "../format";
import { Await, Badge, Card, Empty, Facts, Link, Name, type Tone } from "../parts/basics";
import { Change, type Closable, nothingDone, useDialog } from "../parts/change";
import { type Column, Table } from "../parts/table";

type Contrast = Record<"baseline" | "candidate" | "difference" | "low" | "high", Amount>;

interface Experiment {
  workflow: string;
  mode: string;
  result: string;
  state: string;
  stopped_for: string | null;
  undecided_for: string | null;
  share: number;
  margin: number;
  started: string;
  calls: number;
  calls_needed: Amount;
  spent_usd: Amount;
  max_usd: Amount;
  yaml: string;
  sources: (Contrast & { source: string; model_labelled: boolean })[];
  cost_per_success_usd: Contrast;
  p95_ms: Contrast;
  examples: Record<"request_id" | "request" | "baseline" | "candidate", string>[];
}

const RESULTS: Record<string, Tone> = { no_worse: "good", worse: "bad" };
const STOPS: Record<string, string> = {
  worse: "It was stopped, as the candidate is worse.",
  budget: "It was stopped, as the candidate breaks the workflow's budget.",
  max_usd: "It has spent its max_usd. Raise that to go on.",
  admin: "An admin stopped it.",
};
const DOUBTS: Record<string, string> = {
  no_measure_of_quality:
    "Nothing measures quality yet. It takes a judge, accept, or a canary's feedback.",
  unequal_feedback_rates: "One side gets feedback far more often, so they cannot be compared.",
  one_tenant: "One tenant's feedback would decide it, so it waits for the others'.",
};

function verdictOf(experiment: Experiment): string {
  const { result, margin, undecided_for, stopped_for, calls_needed } = experiment;
  const by = `by more than ${brief(share(margin))}`;
  const sentences = [
    result === "no_worse" && `The candidate's quality is not below the baseline's ${by}.`,
    result === "worse" && `The candidate's quality is below the baseline's ${by}.`,
    result === "undecided" && (DOUBTS[undecided_for ?? ""] ?? "There are too few calls to tell."),
    calls_needed && `It needs about ${plural(calls_needed, "more call")}.`,
    STOPS[stopped_for ?? ""],
  ];
  return sentences.filter(Boolean).join(" ");
}

interface Line extends Contrast {
  title: string;
  format: Format;
}

const signed = (format: Format, value: Amount) =>
  value ? `${value < 0 ? "−" : "+"}${format(Math.abs(value))}` : format(value);

const COLUMNS: Column<Line>[] = [
  { title: "Evidence", class: "whole", cell: ({ title }) => title },
  { title: "Baseline", class: "number named", cell: (line) => line.format(line.baseline) },
  { title: "Candidate", class: "number", cell: (line) => line.format(line.candidate) },
  { title: "Difference", class: "number", cell: (line) => signed(line.format, line.difference) },
  {
    title: "95% interval",
    class: "number faint whole named",
    cell: ({ format, low, high }) =>
      (low ?? high) != null && `${signed(format, low)} to ${signed(format, high)}`,
  },
];

function linesOf({ sources, cost_per_success_usd, p95_ms }: Experiment): Line[] {
  const titleOf = ({ source, model_labelled }: Experiment["sources"][number]) =>
    source === "budget"
      ? "Within budget"
      : `Quality by ${source}${model_labelled ? " (model-labelled)" : ""}`;
  return [
    ...sources.map((source) => ({ ...source, title: titleOf(source), format: share })),
    { ...cost_per_success_usd, title: "Cost per success", format: money },
    { ...p95_ms, title: "Total time, p95", format: duration },
  ];
}

function Examples({ of }: { of: Experiment["examples"] }) {
  return of.map((example, i) => (
    <details key={example.request_id} class="excerpt">
      <summary>
        Worst pair {i + 1} of {of.length}
      </summary>
      {(["request", "baseline", "candidate"] as const).map((part) => (
        <div key={part}>
          {titled(part)}
          <pre>{printableLines(example[part])}</pre>
        </div>
      ))}
      <Link to={{ page: "calls", id: example.request_id }}>Its call</Link>
    </details>
  ));
}

function Stop({ workflow, onClose }: Closable & { workflow: string }) {
  const act = async () => {
    const path = `experiments/${encodeURIComponent(workflow)}/stop`;
    const { changed, answer } = await send<{ stopped_for: string }>("POST", path);
    return changed
      ? `Stopped the experiment on ${workflow}. The baseline serves every call.`
      : nothingDone(`Nothing was changed. ${STOPS[answer.stopped_for]}`);
  };
  const words = { verb: "Stop the experiment", keep: "Let it run" };
  return (
    <Change
      {...words}
      title={`Stop the experiment on ${printable(workflow)}?`}
      danger
      act={act}
      onClose={onClose}
    >
      <p>
        The baseline serves everyone again, and no more shadow calls are sent. It stays stopped
        through restarts. To start another, change its <code>set</code> in the configuration.
      </p>
    </Change>
  );
}

function Item({ of }: { of: Experiment }) {
  const { workflow, state, result, mode, max_usd } = of;
  const [dialog, open] = useDialog();
  const isSettled = result === "no_worse" && of.stopped_for !== "budget";
  return (
    <article class="card stack experiment" aria-label={printable(workflow)}>
      <div class="line">
        <h2 class="subject">
          <Name of={workflow} to={{ page: "models", workflow, by: "rules" }} />
          <Badge tone={RESULTS[result] ?? "plain"}>{titled(result)}</Badge>
          <Badge tone={state === "stopped" ? "plain" : "busy"}>{titled(state)}</Badge>
        </h2>
        {state !== "stopped" && (
          <span class="tools">
            <button onClick={() => open((rest) => <Stop workflow={workflow} {...rest} />)}>
              Stop
            </button>
          </span>
        )}
      </div>
      <p>{verdictOf(of)}</p>
      <Facts
        of={[
          ["Mode", mode === "shadow" ? "Shadow: no user sees its answers" : titled(mode)],
          ["Share", brief(share(of.share))],
          ["Started", moment(of.started, false)],
          ["Calls", count(of.calls)],
          ["Spent", `${money(of.spent_usd)}${max_usd == null ? "" : ` of ${money(max_usd)}`}`],
        ]}
      />
      <Table rows={linesOf(of)} columns={COLUMNS} keyOf={({ title }) => title} />
      <div class="excerpt">
        {isSettled
          ? "To move to the candidate, put this in place of the experiment"
          : "The candidate"}
        <pre>{printableLines(of.yaml.trimEnd())}</pre>
      </div>
      <Examples of={of.examples} />
      {dialog}
    </article>
  );
}

const EXAMPLE = `workflows:
  support_answer:
    experiment: {set: {models: [small]}, mode: shadow, share: 10%, margin: 2%, max_usd: 20}`;

function NoExperiments() {
  return (
    <Card title="Experiments">
      <Empty title="No workflow has an experiment">
        <p>An experiment shows whether a cheaper setting is as good on your own calls:</p>
        <pre>{EXAMPLE}</pre>
      </Empty>
    </Card>
  );
}

export function Experiments() {
  return (
    <Await for={useData<{ experiments: Experiment[] }>("experiments")}>
      {({ experiments }) => (
        <div class="stack">
          {experiments.map((experiment) => (
            <Item key={experiment.workflow} of={experiment} />
          ))}
          {!experiments.length && <NoExperiments />}
        </div>
      )}
    </Await>
  );
}
