// What each tenant has used of its limits, and a month's bill.
import { useData } from "../api";
import { figure, label, type Limits, type Row, type Standing, type TenantUse } from "../data";
import { count, money, plural } from "../format";
import { Download } from "../parts/action";
import { Gauges, isMoney } from "../parts/allowance";
import { Await, Badge, Card, Choice, Empty, Name } from "../parts/basics";
import { Pager } from "../parts/paging";
import { type Column, figureColumn, labelColumn, Table } from "../parts/table";
import { place } from "../place";

const TENANTS_AT_A_TIME = 20;
/** The ledger keeps 400 days. */
const MONTHS = 13;
const GROUPS: [string, string][] = [
  ["tenant,model", "By tenant and model"],
  ["tenant,workflow", "By tenant and workflow"],
  ["tenant,user", "By tenant and user"],
  ["tenant,key", "By tenant and key"],
  ["model", "By model"],
  ["workflow", "By workflow"],
  ["day", "By day"],
];

export const toTenant = (id: string) => ({ page: "tenants", id });

export function Status({ of }: { of: Standing }) {
  const isNear = Object.values(of.limits).some(({ used, limit }) => used >= 0.8 * limit);
  if (of.suspended) return <Badge tone="bad">Suspended</Badge>;
  if (of.blocked_by)
    return <Badge tone="bad">{isMoney(of.blocked_by) ? "Blocked" : "Rate limited"}</Badge>;
  return isNear ? <Badge tone="warn">Near a limit</Badge> : <Badge tone="good">Active</Badge>;
}

function moneyColumn(title: string, column: string, more = ""): Column<Row> {
  const cell = (row: Row) => (
    <data value={figure(row, column) ?? ""} data-column={column}>
      {money(figure(row, column))}
    </data>
  );
  return { ...figureColumn(title, column, more), cell };
}

const LIMIT_COLUMNS: Column<TenantUse>[] = [
  { title: "Tenant", cell: ({ tenant }) => <Name of={tenant} to={toTenant(tenant)} /> },
  { title: "Status", cell: (use) => <Status of={use} /> },
  { title: "Tier", cell: ({ tier }) => <Name of={tier} /> },
  { ...moneyColumn("Today", "usd_today"), sort: undefined },
  { ...moneyColumn("This month", "usd_this_month", "spaced"), sort: undefined },
  {
    title: "Limits",
    class: "whole fill",
    cell: (use) => <Gauges of={use.limits} blockedBy={use.blocked_by} />,
  },
];

function AllLimits({ of: { spend, tenants, tenants_tracked, tenants_blocked } }: { of: Limits }) {
  const start = Number(place.use().offset) || 0;
  const end = start + tenants.length;
  return (
    <>
      {spend && (
        <div class="line" role="group" aria-label="The whole bill">
          <b>The whole bill</b>
          <Status of={spend} />
          <Gauges of={spend.limits} blockedBy={spend.blocked_by} />
        </div>
      )}
      {tenants.length ? (
        <Table rows={tenants} columns={LIMIT_COLUMNS} keyOf={({ tenant }) => tenant} />
      ) : (
        <p class="faint">No tenant has spent anything this month, or called under a limit.</p>
      )}
      <Pager name="offset" next={end < tenants_tracked ? end : null}>
        <span>
          {count(Math.min(start + 1, end))} to {count(end)} of {plural(tenants_tracked, "tenant")};{" "}
          {count(tenants_blocked)} at a limit
        </span>
      </Pager>
    </>
  );
}

function OneTenant({ name }: { name: string }) {
  return (
    <Await for={useData<TenantUse>("limits", { tenant: name })}>
      {(use) => <Table rows={[use]} columns={LIMIT_COLUMNS} keyOf={() => name} />}
    </Await>
  );
}

function EveryTenant() {
  const query = { offset: place.use().offset, limit: `${TENANTS_AT_A_TIME}` };
  return (
    <Await for={useData<Limits>("limits", query)}>{(limits) => <AllLimits of={limits} />}</Await>
  );
}

export function LimitsCard({ tenant }: { tenant?: string | null }) {
  const order = tenant ? "" : "; all tiers, the blocked first, then by this month's spend";
  return (
    <Card title="Limits" note={`now, with UTC days${order}`}>
      {tenant ? <OneTenant name={tenant} /> : <EveryTenant />}
    </Card>
  );
}

/** The first day of the UTC month that is `ahead` months after "2026-03". */
function firstDay(month: string, ahead: number): Date {
  const [year = 0, number = 1] = month.split("-").map(Number);
  return new Date(Date.UTC(year, number - 1 + ahead));
}
const dateOf = (day: Date) => day.toISOString().slice(0, 10);
const thisMonth = () => dateOf(new Date()).slice(0, 7);

function monthChoices(): [string, string][] {
  return Array.from({ length: MONTHS }, (_, back) => {
    const day = firstDay(thisMonth(), -back);
    const name = day.toLocaleDateString("en-US", {
      month: "long",
      year: "numeric",
      timeZone: "UTC",
    });
    return back ? [dateOf(day).slice(0, 7), name] : ["", `${name}, so far`];
  });
}

interface Bill {
  incomplete_days: string[];
  rows: Row[];
}

/** Shadow calls, load tests and preempted work are charged to no tenant. */
const PAYER: Column<Row> = {
  ...labelColumn("tenant"),
  cell: (row) => {
    const name = label(row, "tenant");
    return name ? <Name of={name} to={toTenant(name)} /> : <span class="faint">No tenant</span>;
  },
};

function Rows({ bill: { rows, incomplete_days }, by }: { bill: Bill; by: string[] }) {
  const sum = (column: string) => rows.reduce((all, row) => all + (figure(row, column) ?? 0), 0);
  const [estimated, unpriced] = [sum("estimated_cost_usd"), sum("unpriced_attempts")];
  const columns = [
    ...by.map((name) => (name === "tenant" ? PAYER : labelColumn(name))),
    moneyColumn("Cost", "cost_usd"),
    figureColumn("Calls", "calls"),
    figureColumn("Tokens in", "input_tokens"),
    figureColumn("Of those, cached", "cached_tokens", "minor"),
    figureColumn("Tokens out", "output_tokens"),
  ];
  const keyOf = (row: Row) => by.map((name) => label(row, name));
  return (
    <>
      {incomplete_days.length > 0 && (
        <p class="notice">
          The ledger may lack some use on {plural(incomplete_days.length, "day")}:{" "}
          {incomplete_days.join(", ")}.
        </p>
      )}
      {rows.length ? (
        <>
          <p class="total">
            <b>{money(sum("cost_usd"))}</b> for {plural(sum("calls"), "call")}
            {estimated > 0 && `, of which ${money(estimated)} is estimated`}
            {unpriced > 0 && `; no price is known for ${plural(unpriced, "attempt")}`}
          </p>
          <Table rows={rows} columns={columns} keyOf={keyOf} order="-cost_usd" />
        </>
      ) : (
        <Empty title="No use in this month" />
      )}
    </>
  );
}

export function BillCard({ tenant }: { tenant?: string | null }) {
  const params = place.use();
  const month = /^\d{4}-\d\d$/.test(params.month ?? "") ? (params.month ?? "") : thisMonth();
  const by = params.group || "tenant";
  const query = { from: dateOf(firstDay(month, 0)), to: dateOf(firstDay(month, 1)), by, tenant };
  const tools = (
    <>
      <Choice title="Month" name="month" value={params.month} choices={monthChoices()} />
      <Choice
        title="Group by"
        name="group"
        value={params.group}
        choices={[["", "By tenant"], ...GROUPS]}
      />
      <Download
        path="usage"
        params={{ ...query, format: "csv" }}
        name={`pacer-bill-${month}${tenant ? `-${tenant.replace(/[^\p{L}\p{N}-]+/gu, "_")}` : ""}.csv`}
      >
        Download CSV
      </Download>
    </>
  );
  return (
    <Card title="Bill" note="by UTC days" tools={tools}>
      <Await for={useData<Bill>("usage", query)}>
        {(bill) => <Rows bill={bill} by={by.split(",")} />}
      </Await>
    </Card>
  );
}

export function Usage() {
  const { tenant } = place.use();
  return (
    <div class="stack">
      <LimitsCard tenant={tenant} />
      <BillCard tenant={tenant} />
    </div>
  );
}
