// One call: its waterfall, and all else that its trace holds.
import type { ComponentChildren } from "preact";

import { useData } from "../api";
import { figure, type Trace } from "../data";
import { brief, duration, formatOf, moment, printable, usd } from "../format";
import { Await, Card, Facts, Figure, Name, type Stat, Stats } from "../parts/basics";
import { percent } from "../parts/budget";
import { hasMissed, Outcome, RunLink } from "../parts/call-table";
import { ToFindings } from "../parts/report";
import { callStages, Span } from "../parts/stages";
import { useBudgets } from "../setup";

const STATS: Stat[] = [
  { title: "Total", column: "total_ms", also: ["generation_ms", "generating"] },
  { title: "First token", column: "ttft_ms", also: ["model_ttft_ms", "at the model"] },
  { title: "Per token", column: "tpot_ms", also: ["icl_max_ms", "longest gap"] },
  { title: "Output tokens", column: "output_tokens", also: ["input_tokens", "in"] },
  { title: "Cost", column: "cost_usd", also: ["wasted_usd", "wasted"] },
];
const SHOWN_ABOVE = [
  "stages",
  "attempts",
  ...STATS.flatMap(({ column, also }) => [column, also?.[0]]),
];

function Waterfall({ trace }: { trace: Trace }) {
  const budget = useBudgets()(trace);
  const scale = trace.total_ms || 1;
  const marks = [
    { at: trace.ttft_ms, class: "mark", words: "first token" },
    { at: budget?.max_ttft_ms, class: "mark dashes", words: "first-token budget" },
  ].flatMap(({ at, ...mark }) => (at != null && at <= scale ? [{ at, ...mark }] : []));
  const row = (name: ComponentChildren, from: number, ms: number, kind: string) => (
    <div>
      <span>{name}</span>
      <Span from={from / scale} length={ms / scale} class={kind}>
        {marks.map((mark) => (
          <b key={mark.words} class={mark.class} style={{ left: percent(mark.at / scale) }} />
        ))}
      </Span>
      <span>{duration(ms)}</span>
    </div>
  );
  let end = 0;
  const stages = callStages.map(({ name, column }) => {
    const ms = figure(trace, column);
    return ms != null && row(name, (end += ms) - ms, ms, `stage-${name}`);
  });
  const attempts = (trace.attempts ?? []).map((attempt) => {
    const { reason, outcome, http_status: status, cost_usd: cost } = attempt;
    const story = [reason, outcome, status !== 200 && status, cost && usd(cost)].filter(Boolean);
    const name = (
      <>
        <Name of={attempt.model} /> <small>{printable(story.join(" · "))}</small>
      </>
    );
    const kind = outcome === "ok" ? "stage-model" : "stage-retry";
    return row(name, attempt.start_ms ?? 0, attempt.duration_ms ?? 0, kind);
  });
  return (
    <>
      <div class="bars">
        {stages}
        {attempts.length > 0 && <h3>Attempts</h3>}
        {attempts}
      </div>
      <ul class="key">
        {marks.map((mark) => (
          <li key={mark.words}>
            <i class={mark.class} />
            {mark.words} {brief(duration(mark.at))}
          </li>
        ))}
      </ul>
    </>
  );
}

function Figures({ trace }: { trace: Trace }) {
  const budget = useBudgets()(trace);
  const missOf = (column: string) => {
    const limit = figure(budget && { ...budget }, `max_${column}`);
    const isTheLimit = limit != null && (figure(trace, column) ?? 0) >= limit;
    return isTheLimit ? `over its budget of ${brief(formatOf(column)(limit))}` : "over its budget";
  };
  const stats = STATS.map((stat) => ({
    ...stat,
    miss: hasMissed(trace, stat.column) && missOf(stat.column),
  }));
  return <Stats row={trace} stats={stats} />;
}

function valueOf(trace: Trace, name: string): ComponentChildren {
  const value = trace[name];
  if (name === "run") return <RunLink trace={trace} />;
  if (typeof value === "number") return <Figure row={trace} column={name} />;
  return <Name of={Array.isArray(value) ? value.join(", ") : String(value)} />;
}

export function Call({ id }: { id: string }) {
  return (
    <Await for={useData<Trace>(`traces/${encodeURIComponent(id)}`)}>
      {(trace) => {
        const names = Object.keys(trace).filter(
          (name) => String(trace[name] ?? "") !== "" && !SHOWN_ABOVE.includes(name),
        );
        return (
          <div class="stack">
            <h2 class="subject">
              <Name of={trace.workflow} /> <Outcome trace={trace} />
              <small>{moment(trace.time)}</small>
              <ToFindings workflow={trace.workflow} />
            </h2>
            <Figures trace={trace} />
            <Card title="Waterfall">
              <Waterfall trace={trace} />
            </Card>
            <Card title="Trace">
              <Facts of={names.map((name) => [name, valueOf(trace, name)])} />
            </Card>
          </div>
        );
      }}
    </Await>
  );
}
