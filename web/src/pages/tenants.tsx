import { useData } from "../api";
import { figure, type Limits, type Report, type Row, type TenantUse } from "../data";
import { share } from "../format";
import { Csv } from "../parts/action";
import { Await, Card, Figure, Link, Name } from "../parts/basics";
import { Level } from "../parts/budget";
import { useDialog } from "../parts/change";
import { Cut } from "../parts/paging";
import { NoCalls, Reported } from "../parts/report";
import { type Column, figureColumn, labelColumn, Table } from "../parts/table";
import { place, useScope } from "../place";
import { AuditCard } from "./audit";
import { KeysCard } from "./keys";
import { PlanActions, Plans } from "./plans";
import { BillCard, LimitsCard, Status, toTenant } from "./usage";

/** Any other would make a long range read every trace. */
export const TENANT_FILTERS = ["tier", "tenant"];
const TENANTS_MAX = 200;

const FIGURES = [
  figureColumn("Calls", "calls"),
  figureColumn("Cost", "cost_usd"),
  figureColumn("In budget", "attainment"),
  figureColumn("Refused", "refusal_rate"),
  figureColumn("Errors", "error_rate"),
  figureColumn("Timeouts", "timeout_rate", "extra"),
  figureColumn("First token p95", "ttft_ms.p95"),
  figureColumn("Queue p95", "queue_ms.p95", "extra"),
  figureColumn("Total p95", "total_ms.p95"),
];
const COLUMNS = [...FIGURES.map(({ sort }) => sort?.[0]), "cost_estimated_calls"].join();

function shareColumn({ total }: Report): Column<Row> {
  const cell = (row: Row) => {
    const part = (figure(row, "calls") ?? 0) / (figure(total, "calls") || 1);
    return <Level part={part}>{share(part)}</Level>;
  };
  return { title: "Share of calls", class: "minor", cell };
}

/** A refused call is in no budget, so the figures alone would show a blocked tenant as healthy. */
function useStatusColumn(): Column<Row> {
  const limits = useData<Limits>("limits", { limit: `${TENANTS_MAX}` });
  const held = limits.data?.tenants.filter((use) => use.blocked_by || use.suspended);
  const cell = (row: Row) => {
    const use = held?.find(({ tenant }) => tenant === row.tenant);
    return use && <Status of={use} />;
  };
  return { title: "Now", cell };
}

function useRanking() {
  const query = { ...useScope(TENANT_FILTERS), by: "tenant,tier" };
  const sorted = place.use().sort?.replace(/^-/, "");
  const order = FIGURES.find(({ sort }) => sort?.[0] === (sorted ?? "")) ?? FIGURES[1];
  const report = useData<Report & { groups?: number }>("report", {
    ...query,
    columns: COLUMNS,
    order: order?.sort?.[0],
    limit: `${TENANTS_MAX}`,
  });
  return { query, order, report };
}

function TenantTable({ query, order, report }: ReturnType<typeof useRanking>) {
  const names = [labelColumn("tenant", toTenant), useStatusColumn(), labelColumn("tier")];
  // A last row sums those past the limit, and has no place in a ranking.
  const rest = report.data?.rows[TENANTS_MAX];
  return (
    <Card title="Tenants" note="in this range" tools={<Csv path="report" params={query} />}>
      <Await for={report}>
        {(data) => (
          <>
            {data.window.partial && (
              <p class="notice">
                Tenants are known only for as long as traces are kept, which is part of this range.
              </p>
            )}
            <Table
              rows={data.rows.slice(0, TENANTS_MAX)}
              columns={[...names, ...FIGURES]}
              keyOf={(row) => [row.tenant, row.tier]}
              order="-cost_usd"
            />
            <Cut shown={TENANTS_MAX} total={data.groups ?? 0} of="tenants">
              They are the highest in “{order?.title}”. The rest cost{" "}
              <Figure row={rest} column="cost_usd" />, and the CSV has all.
            </Cut>
          </>
        )}
      </Await>
    </Card>
  );
}

function Traffic() {
  const ranking = useRanking(); // first, as it takes the longest
  const query = { ...useScope(TENANT_FILTERS), by: "tier" };
  const report = useData<Report>("report", { ...query, columns: COLUMNS });
  return (
    <Reported for={report} empty={<NoCalls />}>
      {(data) => (
        <>
          <TenantTable {...ranking} />
          <Card title="Tiers" note="in this range" tools={<Csv path="report" params={query} />}>
            <Table
              rows={data.rows}
              columns={[labelColumn("tier", (tier) => ({ tier })), shareColumn(data), ...FIGURES]}
              keyOf={(row) => row.tier}
            />
          </Card>
        </>
      )}
    </Reported>
  );
}

function Tenant({ name }: { name: string }) {
  const { data } = useData<TenantUse>("limits", { tenant: name });
  const [dialog, open] = useDialog();
  return (
    <div class="stack">
      <div class="line">
        <h2 class="subject">
          <Name of={name} />
        </h2>
        <Link to={{ page: "calls", tenant: name }}>Its calls</Link>
        <Link to={{ page: "tenants" }}>All tenants</Link>
        <span class="tools">
          {data && <PlanActions name={name} suspended={data.suspended} open={open} />}
        </span>
      </div>
      <LimitsCard tenant={name} />
      <KeysCard tenant={name} />
      <BillCard tenant={name} />
      <AuditCard tenant={name} />
      {dialog}
    </div>
  );
}

export function Tenants() {
  const { id, tenant } = place.use();
  if (id) return <Tenant key={id} name={id} />;
  return (
    <div class="stack">
      <LimitsCard tenant={tenant} />
      <Traffic />
      <Plans />
    </div>
  );
}
