// The log of changes to keys and tenants.
import { useData } from "../api";
import type { Row } from "../data";
import { moment, printable } from "../format";
import { Await, Card, Name } from "../parts/basics";
import { Pager } from "../parts/paging";
import { type Column, Table } from "../parts/table";
import { place } from "../place";
import { toTenant } from "./usage";

interface Entry {
  id: number;
  at: string;
  action: string;
  by: string | null;
  tenant: string | null;
  details: Row | null;
}

/** In a tenant's settings null is a change. Of a key it is a default. */
function detailsOf({ action, details }: Entry): string {
  const isNews = ([name, value]: [string, unknown]) =>
    action === "tenant.set" ? JSON.stringify(value) !== "{}" : value && name !== "tenant";
  const text = (value: unknown) =>
    typeof value === "string" ? value : value === null ? "removed" : JSON.stringify(value);
  const news = Object.entries(details ?? {}).filter(isNews);
  return printable(news.map(([name, value]) => `${name}: ${text(value)}`).join(", "));
}

const ENTRY_COLUMNS: Column<Entry>[] = [
  { title: "Action", cell: ({ action }) => action },
  { title: "When", cell: ({ at }) => moment(at) },
  { title: "By", cell: ({ by }) => <Name of={by} /> },
  {
    title: "Tenant",
    cell: ({ tenant }) => <Name of={tenant} to={tenant ? toTenant(tenant) : undefined} />,
  },
  { title: "Details", class: "whole prose fill faint", cell: detailsOf },
];

export function AuditCard({ tenant }: { tenant?: string | null }) {
  const query = { tenant, before: place.use().audit_before, limit: "20" };
  return (
    <Card title="Audit log" note="the latest first">
      <Await for={useData<{ entries: Entry[]; next: number | null }>("audit", query)}>
        {({ entries, next }) => (
          <>
            {entries.length ? (
              <Table rows={entries} columns={ENTRY_COLUMNS} keyOf={({ id }) => id} />
            ) : (
              <p class="faint">Nothing has been changed.</p>
            )}
            <Pager of="changes" name="audit_before" next={next} />
          </>
        )}
      </Await>
    </Card>
  );
}
