// Each finding in three steps: why, real examples, and what to change.
import { figure } from "../data";
import {
  duration,
  moment,
  period,
  printable,
  printableLines,
  sentence,
  titled,
  usd,
  zone,
} from "../format";
import { Await, Empty, Figure, Link, Name, Problem } from "../parts/basics";
import { toCall, toRun } from "../parts/call-table";
import { useHold } from "../parts/paging";
import { StageBar, StageKey } from "../parts/stages";
import { place, useScope } from "../place";
import { type Example, type Finding, keyOf, toAffected, toWhatIf, useWhy, type Why } from "../why";

const PARTS = "app gateway queue retry first_token decode stalls whole_reply client"
  .split(" ")
  .map((name) => ({ name, column: `stages.${name}_ms` }));
const RUN_PARTS = [
  { name: "tool", column: "stages.app_ms" },
  { name: "queue", column: "stages.queue_ms" },
  { name: "model", column: "stages.whole_reply_ms" },
  { name: "other", column: "stages.client_ms" },
];

/** The usual call above the suspect one, to one scale. */
function Contrast({ finding: { view, usual, suspect } }: { finding: Finding }) {
  const stages = view === "feature" ? RUN_PARTS : PARTS;
  const sides = Object.entries({ usual, affected: suspect }).flatMap(([name, row]) =>
    row && figure(row, "total_ms") != null ? [{ name, row }] : [],
  );
  const scale = Math.max(...sides.map(({ row }) => figure(row, "total_ms") ?? 0));
  return (
    <div>
      <div class="bars">
        {sides.map(({ name, row }) => (
          <div key={name}>
            <span class="faint">{name}</span>
            <StageBar row={row} stages={stages} scale={scale} />
            <Figure row={row} column="total_ms" />
          </div>
        ))}
      </div>
      <StageKey rows={sides.map(({ row }) => row)} stages={stages} />
    </div>
  );
}

function Examples({ finding }: { finding: Finding }) {
  const unit = finding.view === "feature" ? "run" : "call";
  const to = ({ request_id, run, tenant, time }: Example) =>
    unit === "run" ? toRun(run, tenant, time) : toCall(request_id);
  return (
    <section aria-label="Examples">
      <h3>Examples</h3>
      {finding.examples.map((example) => (
        <p key={example.request_id ?? example.time} class="example">
          <Link to={to(example)}>
            {unit === "run" ? (
              <>
                Run <Name of={example.run} />
              </>
            ) : (
              `Call at ${moment(example.time)}`
            )}
          </Link>
          {example.total_ms != null && <span>{duration(example.total_ms)}</span>}
          <span class="faint">
            <Name of={example.tenant} />
            {unit === "run" && `, ${moment(example.time)}`}
          </span>
        </p>
      ))}
      <Link to={toAffected(finding, place.use())}>
        {finding.tool ? "All runs that it delayed" : `The slowest ${unit}s of that period`} →
      </Link>
    </section>
  );
}

function Advice({ finding, isAwaited }: { finding: Finding; isAwaited: boolean }) {
  const { fixes, dropped, untried, check } = finding;
  return (
    <section aria-label="What to change" class="advice" aria-busy={isAwaited}>
      <h3>What to change</h3>
      {isAwaited && <p class="faint">Replaying the changes that may help…</p>}
      {fixes.map((fix) => (
        <div key={fix.change} class="fix">
          <strong>{sentence(fix.change)}</strong>
          {fix.config && <pre>{printableLines(fix.config)}</pre>}
          <dl>
            <dt>Gain</dt>
            <dd>{sentence(fix.gain)}</dd>
            <dt>Price</dt>
            <dd>{sentence(fix.price)}</dd>
          </dl>
          <Link to={toWhatIf(finding, fix)} class="button primary">
            Try this change →
          </Link>
        </div>
      ))}
      <p>{sentence(check)}</p>
      {untried && <p class="faint">{sentence(untried)}</p>}
      {dropped.length > 0 && (
        <details>
          <summary>Changes that are not advised ({dropped.length})</summary>
          {dropped.map(({ change, reason }) => (
            <p key={change}>
              {sentence(change)} <span class="faint">{sentence(reason)}</span>
            </p>
          ))}
        </details>
      )}
      {finding.replay && <Link to={toWhatIf(finding)}>Try a change of your own →</Link>}
    </section>
  );
}

function Item({
  finding,
  replayed,
  isAwaited,
}: {
  finding: Finding;
  replayed?: Finding;
  isAwaited: boolean;
}) {
  const { cause, workflow, view, from, to, ongoing, added_ms, added_usd } = finding;
  const added = [added_ms && duration(added_ms), added_usd && usd(added_usd)].filter(Boolean);
  const isOpen = ongoing && !place.use().to;
  return (
    <article class="card finding" aria-label={`${titled(cause)} in ${printable(workflow)}`}>
      <h2 class="subject">
        {titled(cause)}
        <Name of={workflow} to={{ page: view === "feature" ? "features" : "models", workflow }} />
        {added.length > 0 && <small>adds {added.join(" and ")}</small>}
        <span class="period">
          {titled(period(Date.parse(from), isOpen ? null : Date.parse(to)))}{" "}
          <small>{zone(from)}</small>
        </span>
      </h2>
      <div class="stack">
        <section aria-label="Why">
          <h3>Why</h3>
          <p>{sentence(finding.evidence)}</p>
          <Contrast finding={finding} />
          <p class="faint">
            {sentence(finding.summary)} Affected: {sentence(finding.affected)}
          </p>
        </section>
        <Examples finding={finding} />
      </div>
      <Advice finding={replayed ?? finding} isAwaited={isAwaited} />
    </article>
  );
}

function Nothing({ why: { verdict, summary } }: { why: Why }) {
  return (
    <div class="card">
      <Empty title={verdict === "healthy" ? "Nothing stands out" : "Too few calls to say"}>
        <p>{sentence(summary)}</p>
        <p class="actions">
          <Link to={{ page: "runs", within_budget: "false" }}>Runs over budget</Link>
          <Link to={{ page: "calls", within_budget: "false" }}>Calls over budget</Link>
        </p>
      </Empty>
    </div>
  );
}

/** The causes come at once. The fixes take replays, and are filled in when they come. */
export function Findings() {
  const scope = useScope();
  const [held, hold] = useHold();
  const causes = useWhy(scope, "off", held);
  const mayHaveFixes = causes.data?.findings.some(({ replayable }) => replayable);
  const fixes = useWhy(mayHaveFixes ? scope : null, "on", held);
  const replayed = fixes.busy ? [] : (fixes.data?.findings ?? []);
  return (
    <Await for={causes}>
      {(why) => (
        <div class="stack" {...hold}>
          {fixes.failure && <Problem retry>{printable(fixes.failure.message)}</Problem>}
          {why.findings.map((finding) => (
            <Item
              key={keyOf(finding)}
              finding={finding}
              replayed={replayed.find((each) => keyOf(each) === keyOf(finding))}
              isAwaited={finding.replayable && fixes.busy}
            />
          ))}
          {!why.findings.length && <Nothing why={why} />}
        </div>
      )}
    </Await>
  );
}
