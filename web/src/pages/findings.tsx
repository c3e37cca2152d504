import { Fragment } from "preact";

import { useData } from "../api";
import { figure, type Row } from "../data";
import { type Amount, duration, printable, printableLines, titled, usd } from "../format";
import { Await, Empty, Figure, Link, Name } from "../parts/basics";
import { StageBar, StageKey } from "../parts/stages";
import { useScope } from "../place";

interface Fix {
  change: string;
  config: string | null;
  gain: string;
  price: string;
}

interface Finding {
  cause: string;
  workflow: string;
  summary: string;
  evidence: string;
  affected: string;
  fixes: Fix[];
  dropped: { change: string; outcome: string; reason: string }[];
  untried: string | null;
  check: string;
  added_ms: Amount;
  added_usd: Amount;
  view: string;
  usual: Row | null;
  suspect: Row | null;
}

interface Why {
  verdict: string;
  summary: string;
  findings: Finding[];
}

const PARTS = "app gateway queue retry first_token decode stalls whole_reply client"
  .split(" ")
  .map((name) => ({ name, column: `stages.${name}_ms` }));
const RUN_PARTS = [
  { name: "tool", column: "stages.app_ms" },
  { name: "queue", column: "stages.queue_ms" },
  { name: "model", column: "stages.whole_reply_ms" },
  { name: "other", column: "stages.client_ms" },
];

/** Fixes take replays, so only a page that shows them asks for them. */
export const useWhy = (fixes: "on" | "off" = "off") =>
  useData<Why>("why", { ...useScope(["workflow"]), fixes });

/** The usual call above the suspect one, to one scale. */
function Change({ finding: { view, usual, suspect } }: { finding: Finding }) {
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

function Advice({ finding: { fixes, dropped, untried, check } }: { finding: Finding }) {
  return (
    <>
      {fixes.map(({ change, config, gain, price }) => (
        <Fragment key={change}>
          <dt>Fix</dt>
          <dd>
            <strong>{printable(change)}</strong>
            {config && <pre>{printableLines(config)}</pre>}
          </dd>
          <dt>Gain</dt>
          <dd>{printable(gain)}</dd>
          <dt>Price</dt>
          <dd>{printable(price)}</dd>
        </Fragment>
      ))}
      {dropped.map(({ change, outcome, reason }) => (
        <Fragment key={change}>
          <dt>{outcome === "no_figure" ? "Untried" : "Dropped"}</dt>
          <dd class="faint">{printable(`${change} ${reason}`)}</dd>
        </Fragment>
      ))}
      {untried && (
        <>
          <dt>Untried</dt>
          <dd class="faint">{printable(untried)}</dd>
        </>
      )}
      <dt>Check</dt>
      <dd>{printable(check)}</dd>
    </>
  );
}

function Item({ finding }: { finding: Finding }) {
  const { cause, workflow, added_ms, added_usd } = finding;
  const added = [added_ms && duration(added_ms), added_usd && usd(added_usd)].filter(Boolean);
  return (
    <article class="card finding">
      <h2 class="subject">
        {titled(cause)}
        <Name
          of={workflow}
          to={{ page: finding.view === "feature" ? "features" : "models", workflow }}
        />
        {added.length > 0 && <small>adds {added.join(" and ")}</small>}
      </h2>
      <dl>
        <dt>Change</dt>
        <dd>{printable(finding.summary)}</dd>
        <dt>Evidence</dt>
        <dd>{printable(finding.evidence)}</dd>
        <dt>Affected</dt>
        <dd>{printable(finding.affected)}</dd>
        <Advice finding={finding} />
      </dl>
      <div class="stack">
        <Change finding={finding} />
        <Link to={{ page: "calls", workflow, order: "slowest" }}>Its slowest calls →</Link>
      </div>
    </article>
  );
}

export function Findings() {
  return (
    <Await for={useWhy("on")}>
      {({ findings, verdict, summary }) => (
        <div class="stack">
          {findings.map((finding, i) => (
            <Item key={i} finding={finding} />
          ))}
          {!findings.length && (
            <div class="card">
              <Empty title={verdict === "healthy" ? "Nothing stands out" : "Too few calls to say"}>
                <p>{printable(summary)}</p>
              </Empty>
            </div>
          )}
        </div>
      )}
    </Await>
  );
}
