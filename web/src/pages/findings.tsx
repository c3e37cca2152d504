import { useData } from "../api";
import { type Amount, duration, printable, titled, usd } from "../format";
import { Await, Card, Empty, Name } from "../parts/basics";
import { useScope } from "../place";

export interface Finding {
  cause: string;
  workflow: string | null;
  evidence: string;
  advice: string;
  affected?: string | null;
  config?: string | null;
  added_ms?: Amount;
  added_usd?: Amount;
}

export interface Why {
  verdict: string;
  summary: string;
  findings: Finding[];
}

export const useWhy = () => useData<Why>("why", useScope(["workflow"]));

export function FindingItem({ finding, inFull }: { finding: Finding; inFull?: boolean }) {
  const { cause, workflow, evidence, affected, advice, config, added_ms, added_usd } = finding;
  const added = [added_ms && duration(added_ms), added_usd && usd(added_usd)].filter(Boolean);
  return (
    <article class="finding">
      <h3>
        {titled(cause)} <Name of={workflow} to={{ page: "models", workflow }} />
        {added.length > 0 && <small>adds {added.join(" and ")}</small>}
      </h3>
      <p>{printable(evidence)}</p>
      {inFull && affected && <p class="faint">{printable(affected)}</p>}
      {inFull && (
        <p>
          <b>Try:</b> {printable(advice)}
        </p>
      )}
      {inFull && config && <pre>{printable(config)}</pre>}
    </article>
  );
}

export function NoFindings({ why }: { why: Why }) {
  const title = why.verdict === "healthy" ? "Nothing stands out" : "Too few calls to say";
  return (
    <Empty title={title}>
      <p>{printable(why.summary)}</p>
    </Empty>
  );
}

export function Findings() {
  return (
    <Card title="Causes" note="the weightiest first">
      <Await for={useWhy()}>
        {(why) =>
          why.findings.length ? (
            why.findings.map((finding, i) => <FindingItem key={i} finding={finding} inFull />)
          ) : (
            <NoFindings why={why} />
          )
        }
      </Await>
    </Card>
  );
}
