import type { ComponentChildren } from "preact";

import { type Loaded, refreshAll } from "../api";
import { figure, type Row } from "../data";
import { formatOf, printable } from "../format";
import { go, hrefOf, type Params } from "../place";

export interface Parent {
  children?: ComponentChildren;
}
export type Tone = "good" | "busy" | "warn" | "bad" | "plain";

export function Link(props: Parent & { to: Params; class?: string; current?: boolean }) {
  const follow = (event: MouseEvent) => {
    if (event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(props.to);
  };
  return (
    <a href={hrefOf(props.to)} class={props.class} aria-current={props.current} onClick={follow}>
      {props.children}
    </a>
  );
}

/** Text that a caller chose. */
export function Name({ of, to }: { of: string | null | undefined; to?: Params }) {
  if (of == null) return <span class="faint">–</span>;
  if (of === "") return <span class="faint">none</span>;
  const text = (
    <bdi class="name" title={of.length > 12 ? printable(of) : undefined}>
      {printable(of)}
    </bdi>
  );
  return to ? <Link to={to}>{text}</Link> : text;
}

/** It carries its column and exact value, for whoever reads the page by program. */
export function Figure({ row, column, bad }: { row?: Row; column: string; bad?: boolean }) {
  const value = figure(row, column);
  const isCost = /^(cost_usd|cost_per_success|wasted_usd)$/.test(column);
  const isEstimate = row?.cost_estimated === true || !!figure(row, "cost_estimated_calls");
  // No call in budget is the one zero that must stand out.
  const isFaint = value == null || (value === 0 && column !== "attainment");
  return (
    <data value={value ?? ""} data-column={column} class={bad ? "bad" : isFaint ? "faint" : ""}>
      {!!value && isCost && isEstimate && <span title="An estimate, at least in part">~</span>}
      {formatOf(column)(value)}
    </data>
  );
}

export function Badge({ tone, children }: Parent & { tone: Tone }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function Card(props: Parent & { title: string; note?: string; tools?: ComponentChildren }) {
  return (
    <section class="card" aria-label={props.title}>
      <header>
        <h2>{props.title}</h2>
        {props.note && <span class="faint">{props.note}</span>}
        <span class="tools">{props.tools}</span>
      </header>
      {props.children}
    </section>
  );
}

export interface Stat {
  title: string;
  column: string;
  /** A lesser figure, and the words that follow it. "call|calls each" has those for 1 first. */
  also?: [column: string, words: string];
  /** In place of the row that the others are from. */
  row?: Row;
  /** It is over its budget, as these words say. */
  miss?: string | false;
}

function wordsFor(amount: number | null, words: string): string {
  return words.replace(/(\w+)\|(\w+)/, amount === 1 ? "$1" : "$2");
}

export function Stats({ row: usual, stats }: { row?: Row; stats: Stat[] }) {
  return (
    <dl class="stats">
      {stats.map(({ title, column, also, miss, row = usual }) => (
        <div key={title}>
          <dt>{title}</dt>
          <dd class="large">
            <Figure row={row} column={column} bad={!!miss} />
          </dd>
          {miss && <dd class="bad">{miss}</dd>}
          {also && figure(row, also[0]) != null && (
            <dd>
              <Figure row={row} column={also[0]} /> {wordsFor(figure(row, also[0]), also[1])}
            </dd>
          )}
        </div>
      ))}
    </dl>
  );
}

export function Facts({ of }: { of: [string, ComponentChildren][] }) {
  return (
    <dl class="facts">
      {of.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Empty({ title, children }: Parent & { title: string }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children}
    </div>
  );
}

export function Problem({ children, retry }: Parent & { retry?: boolean }) {
  return (
    <p class="problem" role="alert">
      <span>{children}</span>
      {retry && <button onClick={refreshAll}>Try again</button>}
    </p>
  );
}

/** The last good answer stays when a refresh fails. Of a lost connection the page says once. */
export function Await<T>(props: { for: Loaded<T>; children: (data: T) => ComponentChildren }) {
  const { data, failure, busy } = props.for;
  return (
    <div class="await" aria-busy={busy}>
      {failure && (failure.status > 0 || !data) && (
        <Problem retry>{printable(failure.message)}</Problem>
      )}
      {data ? props.children(data) : !failure && <p class="loading">Loading…</p>}
    </div>
  );
}

/** One parameter of the URL. Its first choice is the default. */
export function Choice(props: {
  title: string;
  name: string;
  value: string | null | undefined;
  choices: [value: string, text: string][];
  resets?: Params;
}) {
  const value = props.value ?? "";
  const isListed = props.choices.some(([choice]) => choice === value);
  return (
    <select
      aria-label={props.title}
      class={value ? "set" : ""}
      value={value}
      onChange={(event) => go({ ...props.resets, [props.name]: event.currentTarget.value })}
    >
      {[...props.choices, ...(isListed ? [] : [[value, value]])].map(([choice, text = ""]) => (
        <option key={choice} value={choice}>
          {printable(text)}
        </option>
      ))}
    </select>
  );
}
