// The keys that pacer stores.
import { useState } from "preact/hooks";

import { accessKey, asFailure, request, send, useData } from "../api";
import type { Key } from "../data";
import { moment, printable, titled } from "../format";
import { Dialog } from "../parts/action";
import { Await, Badge, Card, Empty, Name } from "../parts/basics";
import { Change, type Closable, nothingDone, textOf, useDialog } from "../parts/change";
import { Pager } from "../parts/paging";
import { type Column, Table } from "../parts/table";
import { place } from "../place";
import { AuditCard } from "./audit";
import { toTenant } from "./usage";

const ROLES = [
  ["admin", "reads all tenants' data, and this dashboard"],
  ["approver", "approves and rejects jobs"],
  ["manage", "makes keys, and changes tenants"],
] as const;
const OVERLAPS = [
  ["24h", "For 24 hours"],
  ["1h", "For an hour"],
  ["168h", "For 7 days"],
  ["0s", "Not at all: it has leaked"],
];

interface Issuer extends Closable {
  onIssue: (key: Key) => void;
}

function Make({ tenant, onIssue, onClose }: Issuer & { tenant?: string | null }) {
  const act = async (form: FormData, key: string) => {
    const workflows = textOf(form, "workflows")
      .split(",")
      .map((name) => name.trim())
      .filter(Boolean);
    const wanted = {
      name: textOf(form, "name"),
      tenant: textOf(form, "tenant") || null,
      workflows: workflows.length ? workflows : null,
      expires: textOf(form, "expires") || null,
      ...Object.fromEntries(ROLES.map(([role]) => [role, form.has(role)])),
    };
    const { answer } = await send<Key>("POST", "keys", wanted, key);
    onIssue(answer);
    return `Made the key ${answer.name}${answer.tenant ? ` for ${answer.tenant}` : ""}.`;
  };
  return (
    <Change title="Make a key" verb="Make the key" managed act={act} onClose={onClose}>
      <div class="fields">
        <label>
          Name
          <input name="name" required autoComplete="off" />
        </label>
        <label>
          Tenant
          <input name="tenant" defaultValue={tenant ?? ""} placeholder="any: for your back end" />
        </label>
        <label>
          Workflows
          <input name="workflows" placeholder="all; or such as chat, search" />
        </label>
        <label>
          Expires
          <input name="expires" placeholder="never; or 90d, or 2030-01-31" />
        </label>
      </div>
      <div>
        {ROLES.map(([role, meaning]) => (
          <label key={role} class="check">
            <input name={role} type="checkbox" />
            <span>
              {titled(role)} <small>{meaning}</small>
            </span>
          </label>
        ))}
      </div>
    </Change>
  );
}

/** Where the dashboard's own secret has just ended, its next request would lock the new one away. */
async function keepOpen({ admin, key = "" }: Key) {
  if (!admin) return;
  await request("workflows").catch(
    (error) => asFailure(error).status === 401 && accessKey.set(key),
  );
}

function Rotate({ of, onIssue, onClose }: Issuer & { of: Key }) {
  const act = async (form: FormData, key: string) => {
    const expires = textOf(form, "expires");
    const rotation = { overlap: textOf(form, "overlap"), ...(expires && { expires }) };
    const { answer } = await send<Key>("POST", `keys/${of.id}/rotate`, rotation, key);
    await keepOpen(answer);
    onIssue(answer);
    const until = answer.overlap_ends_at;
    const old = until ? `works until ${moment(until, false)}` : "no longer works";
    return `${of.name} has a new secret. The old one ${old}.`;
  };
  const title = `Rotate ${printable(of.name)}`;
  return (
    <Change title={title} verb="Rotate the key" managed act={act} onClose={onClose}>
      <p>It gets a new secret, and keeps its rights and its jobs.</p>
      <label>
        The old secret still works
        <select name="overlap">
          {OVERLAPS.map(([value, text]) => (
            <option key={value} value={value}>
              {text}
            </option>
          ))}
        </select>
      </label>
      <label>
        Expires
        <input name="expires" placeholder="as before; or never, 90d, or 2030-01-31" />
      </label>
    </Change>
  );
}

function Revoke({ of, onClose }: Closable & { of: Key }) {
  const act = async (_: FormData, key: string) => {
    const { changed } = await send("DELETE", `keys/${of.id}`, undefined, key);
    return changed
      ? `Revoked ${of.name}. Its calls now get 401.`
      : nothingDone(`Nothing was changed: ${of.name} was revoked already.`);
  };
  const words = { title: `Revoke ${printable(of.name)}?`, verb: "Revoke the key", keep: "Keep it" };
  return (
    <Change {...words} danger managed act={act} onClose={onClose}>
      <p>
        The key <code>{of.id}</code>
        {of.tenant && ` of ${printable(of.tenant)}`} stops working at once and for good, and its
        jobs are paused.
      </p>
    </Change>
  );
}

/** It keeps the secret apart from the dialogs that close, as pacer cannot give it again. */
function Secret({ of, onClose }: Closable & { of: Key }) {
  const [copied, setCopied] = useState("");
  const copy = async () => {
    const failure = "This browser does not let the page copy. Select the key, and copy it.";
    // There is no clipboard on a page that came over plain HTTP from another host.
    const written = navigator.clipboard?.writeText(of.key ?? "") ?? Promise.reject();
    setCopied(await written.then(() => "Copied.").catch(() => failure));
    return null;
  };
  return (
    <Dialog title={`The secret of ${printable(of.name)}`} act={copy} onClose={onClose}>
      <p>Copy it now. pacer keeps only its hash, and cannot show it again.</p>
      <pre class="secret">{of.key}</pre>
      <p class="actions">
        <span role="status">{copied}</span>
        <button class="primary" value="copy">
          Copy
        </button>
        <button>Done</button>
      </p>
    </Dialog>
  );
}

function Life({ of: { state, expires, overlap_ends_at } }: { of: Key }) {
  if (state === "expired") return <Badge tone="bad">Expired {moment(expires, false)}</Badge>;
  if (overlap_ends_at)
    return <Badge tone="busy">Old secret until {moment(overlap_ends_at, false)}</Badge>;
  return (
    <Badge tone="good">
      {expires
        ? `Until ${new Date(expires).toLocaleDateString("en-US", { dateStyle: "medium" })}`
        : "Active"}
    </Badge>
  );
}

function rightsOf(key: Key): string {
  const roles = ROLES.flatMap(([role]) => (key[role] ? [role] : []));
  const workflows = key.workflows?.join(", ").replace(/^\*$/, "all workflows");
  return printable([...roles, workflows].filter(Boolean).join(" · "));
}

function NoKeys() {
  if (accessKey.get()) return <p class="faint">None is stored.</p>;
  return (
    <Empty title="This gateway needs no key">
      <p>To make keys and set plans here, put the first key in the configuration, and reload:</p>
      <pre>{"keys:\n  - {name: me, key: ${MY_KEY}, admin: true, manage: true}"}</pre>
    </Empty>
  );
}

export function KeysCard({ tenant }: { tenant?: string | null }) {
  const query = { tenant, before: place.use().keys_before, limit: "20" };
  const loaded = useData<{ keys: Key[]; next: string | null }>("keys", query);
  const [dialog, open] = useDialog();
  const [issued, onIssue] = useState<Key | null>(null);
  const actions = (key: Key) => (
    <span class="actions">
      <button onClick={() => open((rest) => <Rotate of={key} onIssue={onIssue} {...rest} />)}>
        Rotate
      </button>
      <button onClick={() => open((rest) => <Revoke of={key} {...rest} />)}>Revoke</button>
    </span>
  );
  const columns: Column<Key>[] = [
    { title: "Name", cell: ({ name }) => <Name of={name} /> },
    { title: "State", cell: (key) => <Life of={key} /> },
    {
      title: "Tenant",
      cell: (key) => <Name of={key.tenant} to={key.tenant ? toTenant(key.tenant) : undefined} />,
    },
    { title: "Made", cell: (key) => moment(key.created_at, false) },
    { title: "Rights", class: "whole prose fill", cell: rightsOf },
    { title: "Id", class: "extra faint", cell: ({ id }) => <code>{id}</code> },
    { title: "Actions", class: "whole number", cell: actions },
  ];
  const make = () => open((rest) => <Make tenant={tenant} onIssue={onIssue} {...rest} />);
  const tools = accessKey.get() && (
    <button class="primary" onClick={make}>
      Make a key
    </button>
  );
  return (
    <Card title="Keys" note="those that pacer stores; the others are in the file" tools={tools}>
      <Await for={loaded}>
        {({ keys, next }) => (
          <>
            {keys.length ? (
              <Table rows={keys} columns={columns} keyOf={({ id }) => id} />
            ) : (
              <NoKeys />
            )}
            <Pager of="keys" name="keys_before" next={next} />
          </>
        )}
      </Await>
      {dialog}
      {issued && !dialog && <Secret of={issued} onClose={() => onIssue(null)} />}
    </Card>
  );
}

export function Keys() {
  const { tenant } = place.use();
  return (
    <div class="stack">
      <KeysCard tenant={tenant} />
      <AuditCard tenant={tenant} />
    </div>
  );
}
