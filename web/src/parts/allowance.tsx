// Use, set against each limit.
import type { Allowance, Allowances } from "../data";
import { count, moment, money } from "../format";
import { percent } from "./budget";

const LIMIT_TITLES = new Map([
  ["requests_per_minute", "requests a minute"],
  ["tokens_per_minute", "tokens a minute"],
  ["input_tokens_per_minute", "input tokens a minute"],
  ["output_tokens_per_minute", "output tokens a minute"],
  ["max_concurrency", "calls at once"],
  ["usd_per_day", "a day"],
  ["usd_per_month", "a month"],
]);

export const isMoney = (name: string) => name.startsWith("usd");

export function limitText(name: string, limit: number): string {
  const title = LIMIT_TITLES.get(name) ?? name;
  if (isMoney(name)) return `${money(limit)} ${title}`;
  return `${count(limit)} ${limit === 1 ? title.replace("s ", " ") : title}`;
}

function Gauge({ name, of, blocks }: { name: string; of: Allowance; blocks: boolean }) {
  const part = of.limit ? of.used / of.limit : 1;
  const isFull = blocks || part >= 1;
  return (
    <li class="meter" data-limit={name}>
      <span>
        <span class={isFull ? "bad" : ""}>{(isMoney(name) ? money : count)(of.used)}</span>
        <small> of {limitText(name, of.limit)}</small>
      </span>
      <span class="track">
        <i class={isFull ? "over" : part >= 0.8 ? "near" : ""} style={{ width: percent(part) }} />
      </span>
      {isFull && isMoney(name) && <small>until {moment(of.resets_at, false)}</small>}
    </li>
  );
}

export function Gauges({ of, blockedBy }: { of: Allowances; blockedBy?: string | null }) {
  if (!Object.keys(of).length) return <span class="faint">No limit</span>;
  return (
    <ul class="gauges">
      {Object.entries(of).map(([name, allowance]) => (
        <Gauge key={name} name={name} of={allowance} blocks={name === blockedBy} />
      ))}
    </ul>
  );
}
