import { useData } from "../api";
import { figure, type Report, type Row } from "../data";
import { count, share } from "../format";
import { Csv } from "../parts/action";
import { Await, Card } from "../parts/basics";
import { Meter, percent } from "../parts/budget";
import { NoCalls, Reported } from "../parts/report";
import { type Column, figureColumn, labelColumn, Table } from "../parts/table";
import { useScope } from "../place";

/** Any other would make a long range read every trace. */
export const TENANT_FILTERS = ["tier", "tenant"];

interface Limits {
  spend: Row | null;
  tenants: Row[];
}

const FIGURES = [
  figureColumn("Calls", "calls"),
  figureColumn("In budget", "attainment"),
  figureColumn("First token p95", "ttft_ms.p95"),
  figureColumn("Queue p95", "queue_ms.p95"),
  figureColumn("Total p95", "total_ms.p95"),
  figureColumn("Errors", "error_rate"),
  figureColumn("Refused", "refusal_rate"),
  figureColumn("Timeouts", "timeout_rate"),
  figureColumn("Cost", "cost_usd"),
];

function shareColumn({ total }: Report): Column<Row> {
  const cell = (row: Row) => {
    const part = (figure(row, "calls") ?? 0) / (figure(total, "calls") || 1);
    return (
      <span class="meter level">
        <span class="track">
          <i style={{ width: percent(part) }} />
        </span>
        <small>{share(part)}</small>
      </span>
    );
  };
  return { title: "Share of calls", class: "minor", cell };
}

function TenantTable() {
  const query = { ...useScope(TENANT_FILTERS), by: "tenant,tier" };
  const report = useData<Report>("report", query);
  const names = [
    labelColumn("tenant", (tenant) => ({ page: "calls", tenant })),
    labelColumn("tier"),
  ];
  const note = report.data && `${count(report.data.rows.length)} in this range`;
  return (
    <Card title="Tenants" note={note} tools={<Csv path="report" params={query} />}>
      <Await for={report}>
        {(data) => (
          <>
            {data.window.partial && (
              <p class="notice">
                Tenants are known only for as long as traces are kept, which is part of this range.
              </p>
            )}
            <Table
              rows={data.rows}
              columns={[...names, shareColumn(data), ...FIGURES]}
              keyOf={(row) => [row.tenant, row.tier]}
              order="-calls"
            />
          </>
        )}
      </Await>
    </Card>
  );
}

function Spending() {
  const { data } = useData<Limits>("limits");
  if (!data?.spend && !data?.tenants.length) return null;
  const bill = data.spend;
  const columns = [
    labelColumn("tenant"),
    figureColumn("In flight", "in_flight"),
    figureColumn("Recent requests", "requests"),
    figureColumn("Recent tokens", "tokens"),
    figureColumn("Spent today", "usd_today"),
    figureColumn("This month", "usd_this_month"),
  ];
  return (
    <Card title="Limits in use" note="now; days are UTC">
      {bill && (
        <div class="pair">
          <span class="faint">All spend today</span>
          <Meter row={bill} column="usd_today" limit={figure(bill, "usd_per_day")} />
          <span class="faint">This month</span>
          <Meter row={bill} column="usd_this_month" limit={figure(bill, "usd_per_month")} />
        </div>
      )}
      {data.tenants.length > 0 && (
        <Table
          rows={data.tenants}
          columns={columns}
          keyOf={(row) => row.tenant}
          order="-usd_today"
        />
      )}
    </Card>
  );
}

export function Tenants() {
  const query = { ...useScope(TENANT_FILTERS), by: "tier" };
  return (
    <div class="stack">
      <Reported for={useData<Report>("report", query)} empty={<NoCalls />}>
        {(data) => (
          <>
            <Card title="Tiers" tools={<Csv path="report" params={query} />}>
              <Table
                rows={data.rows}
                columns={[labelColumn("tier", (tier) => ({ tier })), shareColumn(data), ...FIGURES]}
                keyOf={(row) => row.tier}
              />
            </Card>
            <TenantTable />
          </>
        )}
      </Reported>
      <Spending />
    </div>
  );
}
