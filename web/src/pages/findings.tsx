import { useData } from "../api";
import { figure, type Row } from "../data";
import { type Amount, duration, printable, printableLines, titled, usd } from "../format";
import { Await, Empty, Figure, Link, Name } from "../parts/basics";
import { StageBar, StageKey } from "../parts/stages";
import { useScope } from "../place";

interface Finding {
  cause: string;
  workflow: string;
  summary: string;
  evidence: string;
  affected: string;
  advice: string;
  config: string | null;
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

export const useWhy = () => useData<Why>("why", useScope(["workflow"]));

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

function Item({ finding }: { finding: Finding }) {
  const { cause, workflow, config, added_ms, added_usd } = finding;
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
        <dt>Try</dt>
        <dd>
          {printable(finding.advice)}
          {config && <pre>{printableLines(config)}</pre>}
        </dd>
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
    <Await for={useWhy()}>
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
