// A tenant's plan: its tier, its own limits, and whether it is suspended.
import { useEffect, useState } from "preact/hooks";

import { asFailure, Failure, request, send, useData } from "../api";
import type { Plan, Row } from "../data";
import { printable } from "../format";
import { tell } from "../parts/action";
import { limitText } from "../parts/allowance";
import { Await, Badge, Card, Name } from "../parts/basics";
import {
  Change,
  type Closable,
  nothingDone,
  type OpenDialog,
  textOf,
  useDialog,
} from "../parts/change";
import { Pager } from "../parts/paging";
import { type Column, Table } from "../parts/table";
import { place } from "../place";
import { useSetup } from "../setup";
import { toTenant } from "./usage";

const LIMITS = [
  ["usd_per_day", "USD a day"],
  ["usd_per_month", "USD a month"],
  ["requests_per_minute", "Requests a minute"],
  ["tokens_per_minute", "Tokens a minute"],
  ["max_concurrency", "Calls at once"],
] as const;

const pathOf = (name: string) => `tenants/${encodeURIComponent(name)}`;

/** Only what was edited, so that another's change to the rest stays. */
function editedLimits(form: FormData, before: Row | undefined, prefix = ""): Row {
  return Object.fromEntries(
    LIMITS.flatMap(([name, title]): [string, unknown][] => {
      const text = textOf(form, prefix + name);
      if (text === String(before?.[name] ?? "")) return [];
      if (!text || text === "unlimited") return [[name, text || null]];
      if (Number.isFinite(Number(text))) return [[name, Number(text)]];
      throw new Failure(400, `${title} must be a number, "unlimited", or empty for the tier's.`);
    }),
  );
}

function LimitFields({ of, prefix = "" }: { of?: Row; prefix?: string }) {
  return (
    <div class="fields">
      {LIMITS.map(([name, title]) => (
        <label key={name}>
          {prefix ? `${title}, each user` : title}
          <input
            name={prefix + name}
            defaultValue={String(of?.[name] ?? "")}
            placeholder="as the tier"
            autoComplete="off"
          />
        </label>
      ))}
    </div>
  );
}

/** Null until they are known. A tenant that is not stored has none. */
function useSettings(name: string | undefined, onClose: () => void) {
  const [settings, setSettings] = useState<Plan["settings"] | null>(name ? null : {});
  useEffect(() => {
    if (!name) return;
    request(pathOf(name))
      .then(async (response) => setSettings((await response.json()).settings))
      .catch((error) => {
        if (asFailure(error).status === 404) return setSettings({});
        tell(asFailure(error).message, "bad");
        onClose();
      });
  }, [name]);
  return settings;
}

function SetPlan({ name, onClose }: Closable & { name?: string }) {
  const { tiers } = useSetup();
  const before = useSettings(name, onClose);
  if (!before) return null;
  const act = async (form: FormData, key: string) => {
    const [tenant, tier] = [name ?? textOf(form, "tenant"), textOf(form, "tier")];
    const change = {
      ...(tier === (before.tier ?? "") ? {} : { tier: tier || null }),
      ...editedLimits(form, before),
      per_user: editedLimits(form, before.per_user, "per_user."),
    };
    const { changed, answer } = await send<Plan>("PUT", pathOf(tenant), change, key);
    if (!changed) return nothingDone(`Nothing was changed: ${tenant} had that plan already.`);
    return `${tenant} is now on the tier ${answer.tier}, with ${ownLimits(answer) || "its limits"}.`;
  };
  const title = name ? `The plan of ${printable(name)}` : "Set a tenant's plan";
  return (
    <Change title={title} verb="Save the plan" managed act={act} onClose={onClose}>
      {!name && (
        <label>
          Tenant
          <input name="tenant" required autoComplete="off" />
        </label>
      )}
      <label>
        Tier
        <select name="tier">
          {[...new Set(["", ...tiers, String(before.tier ?? "")])].map((tier) => (
            <option key={tier} value={tier} selected={tier === (before.tier ?? "")}>
              {printable(tier) || "As in the configuration"}
            </option>
          ))}
        </select>
      </label>
      <p class="faint">
        A limit here takes the place of the tier's. Write "unlimited" to lift one.
      </p>
      <LimitFields of={before} />
      <details open={!!before.per_user}>
        <summary>Limits for each of its users</summary>
        <LimitFields of={before.per_user} prefix="per_user." />
      </details>
    </Change>
  );
}

function Suspend({ name, onClose }: Closable & { name: string }) {
  const act = async (_: FormData, key: string) => {
    const { changed } = await send("PUT", pathOf(name), { suspended: true }, key);
    return changed
      ? `${name} is suspended. Its calls now get 403.`
      : nothingDone(`Nothing was changed: ${name} was suspended already.`);
  };
  const words = { title: `Suspend ${printable(name)}?`, verb: "Suspend", keep: "Leave it active" };
  return (
    <Change {...words} danger managed act={act} onClose={onClose}>
      <p>
        Its keys and calls get 403, and its jobs wait. Open calls finish, and nothing is deleted.
      </p>
    </Change>
  );
}

function Reinstate({ name, onClose }: Closable & { name: string }) {
  const act = async (_: FormData, key: string) => {
    const { changed, answer } = await send<Plan>("PUT", pathOf(name), { suspended: null }, key);
    if (answer.suspended)
      return nothingDone(`${name} stays suspended: the file has no tier ${answer.tier}.`);
    return changed
      ? `${name} is active again.`
      : nothingDone(`Nothing was changed: ${name} was not suspended.`);
  };
  const words = { title: `Resume ${printable(name)}?`, verb: "Resume", keep: "Leave it suspended" };
  return (
    <Change {...words} managed act={act} onClose={onClose}>
      <p>Its keys work again, and its jobs go on.</p>
    </Change>
  );
}

export function PlanActions(props: { name: string; suspended: boolean; open: OpenDialog }) {
  const { name, suspended, open } = props;
  const Switch = suspended ? Reinstate : Suspend;
  return (
    <span class="actions">
      <button onClick={() => open((closable) => <SetPlan name={name} {...closable} />)}>
        Change plan
      </button>
      <button onClick={() => open((closable) => <Switch name={name} {...closable} />)}>
        {suspended ? "Resume" : "Suspend"}
      </button>
    </span>
  );
}

function ownLimits({ settings }: Plan): string {
  const of = (limits: Row | undefined, end: string) =>
    LIMITS.flatMap(([name]) => {
      const limit = limits?.[name];
      if (limit == null) return [];
      return [(typeof limit === "number" ? limitText(name, limit) : `no ${name}`) + end];
    });
  return [...of(settings, ""), ...of(settings.per_user, " for each user")].join(", ");
}

export function Plans() {
  const { tenant, plans_after: after } = place.use();
  const loaded = useData<{ tenants: Plan[]; next: string | null }>("tenants", {
    tenant,
    after,
    limit: "20",
  });
  const [dialog, open] = useDialog();
  const columns: Column<Plan>[] = [
    { title: "Tenant", cell: ({ name }) => <Name of={name} to={toTenant(name)} /> },
    {
      title: "Status",
      cell: ({ suspended }) => (suspended ? <Badge tone="bad">Suspended</Badge> : null),
    },
    { title: "Tier", cell: ({ tier }) => <Name of={tier} /> },
    { title: "Its own limits", class: "whole prose fill", cell: ownLimits },
    {
      title: "Actions",
      class: "whole number",
      cell: (plan) => <PlanActions {...plan} open={open} />,
    },
  ];
  const add = (
    <button onClick={() => open((closable) => <SetPlan {...closable} />)}>Set a plan</button>
  );
  return (
    <Card title="Plans" note="those that pacer stores; the others are in the file" tools={add}>
      <Await for={loaded}>
        {({ tenants, next }) => (
          <>
            {tenants.length ? (
              <Table rows={tenants} columns={columns} keyOf={({ name }) => name} />
            ) : (
              <p class="faint">None is stored.</p>
            )}
            <Pager name="plans_after" next={next} />
          </>
        )}
      </Await>
      {dialog}
    </Card>
  );
}
