import { useData } from "../api";
import type { Traces } from "../data";
import { moment, printable } from "../format";
import { Csv } from "../parts/action";
import { Await, Card, Choice, Empty, Link } from "../parts/basics";
import { CallTable } from "../parts/call-table";
import { Widen } from "../parts/report";
import { go, pick, place, useScope } from "../place";
import { Call } from "./call";
import { Run } from "./run";

const STATUSES = "ok truncated error timeout rejected cancelled".split(" ");
/** Other pages link here with these. */
const NARROWING = "upstream route error_code cache rules degraded has".split(" ");
const FIRST_PAGE = { before: null };

function Tools() {
  const params = place.use();
  const find = (event: SubmitEvent) => {
    event.preventDefault();
    go({ id: String(new FormData(event.target as HTMLFormElement).get("id")).trim() });
  };
  const statuses = STATUSES.map((status): [string, string] => [status, status]);
  return (
    <>
      {NARROWING.filter((name) => params[name]).map((name) => (
        <button key={name} class="set" title="Remove" onClick={() => go({ [name]: null })}>
          {name}: {printable(params[name] ?? "")} ×
        </button>
      ))}
      <form onSubmit={find}>
        <input name="id" type="search" placeholder="Request id" aria-label="Request id" />
      </form>
      <Choice
        title="Status"
        name="status"
        value={params.status}
        resets={FIRST_PAGE}
        choices={[["", "Any status"], ...statuses]}
      />
      <Choice
        title="Budget"
        name="within_budget"
        value={params.within_budget}
        resets={FIRST_PAGE}
        choices={[
          ["", "Any result"],
          ["false", "Not in budget"],
          ["true", "In budget"],
        ]}
      />
      <Choice
        title="Order"
        name="order"
        value={params.order}
        resets={FIRST_PAGE}
        choices={[
          ["", "Latest first"],
          ["slowest", "Slowest first"],
        ]}
      />
    </>
  );
}

function List() {
  const params = place.use();
  const own = pick(params, ["status", "within_budget", "order", "before", ...NARROWING]);
  const query = { ...useScope(), ...own };
  const tools = (
    <>
      <Tools />
      <Csv path="traces" params={{ ...query, limit: "10000" }} />
    </>
  );
  return (
    <Card title="Calls" tools={tools}>
      <Await for={useData<Traces>("traces", query)}>
        {({ traces, next, searched_from }) => (
          <>
            {traces.length ? (
              <CallTable traces={traces} />
            ) : (
              <Empty title="No call matches">
                <Widen />
              </Empty>
            )}
            {(next || params.before) && (
              <footer>
                {params.before && <Link to={FIRST_PAGE}>Back to the latest</Link>}
                {next && <Link to={{ before: next }}>Older calls</Link>}
                {searched_from && <span>This search reached back to {moment(searched_from)}.</span>}
              </footer>
            )}
          </>
        )}
      </Await>
    </Card>
  );
}

export function Calls() {
  const { id, run, owner } = place.use();
  if (!id && !run) return <List />;
  return (
    <div class="stack">
      <p>
        <Link to={{ id: null, run: null, owner: null }}>← All calls</Link>
      </p>
      {id ? <Call id={id} /> : <Run id={run ?? ""} tenant={owner} />}
    </div>
  );
}
