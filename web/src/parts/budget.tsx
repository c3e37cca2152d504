// Figures set against their limits.
import { figure, type Row } from "../data";
import { type Amount, brief, formatOf, plural } from "../format";
import { isBad, type State, type Step } from "../health";
import { Badge, Figure, type Parent } from "./basics";
import type { Column } from "./table";

/** Where a meter's limit stands, so that there is room to pass it. */
const LIMIT_AT = 0.75;

export const percent = (fraction: number) => `${Math.min(Math.max(fraction, 0), 1) * 100}%`;

export function Meter({ row, column, limit }: { row?: Row; column: string; limit: Amount }) {
  const value = figure(row, column);
  const used = value != null && limit ? value / limit : null;
  const over = used != null && used > 1;
  return (
    <div class="meter">
      <span>
        <Figure row={row} column={column} bad={over} />
        {limit != null && <small> / {brief(formatOf(column)(limit))}</small>}
      </span>
      {used != null && (
        <span class="track" role="img" aria-label={over ? "over its limit" : "within its limit"}>
          <i class={over ? "over" : ""} style={{ width: percent(used * LIMIT_AT) }} />
          <b style={{ left: percent(LIMIT_AT) }} />
        </span>
      )}
    </div>
  );
}

/** A share, of which `failed` is drawn in red, with its words beside it. */
export function Level({ part, failed, children }: Parent & { part: number; failed?: number }) {
  return (
    <span class="meter level">
      <span class="track">
        <i style={{ width: percent(part) }} />
        {!!failed && <i class="over" style={{ width: percent(failed) }} />}
      </span>
      <small>{children}</small>
    </span>
  );
}

export function meterColumn(
  title: string,
  column: string,
  limit: (row: Row) => Amount,
): Column<Row> {
  return {
    title,
    cell: (row) => <Meter row={row} column={column} limit={limit(row)} />,
    sort: [column, (row) => figure(row, column)],
  };
}

export function Verdict({ state }: { state: State }) {
  const calm = state === "On budget" ? "good" : state === "Near limit" ? "warn" : "plain";
  return <Badge tone={isBad(state) ? "bad" : calm}>{state}</Badge>;
}

/** A bar for each step that had traffic, of which the share that missed its budget is red. */
export function Misses({ steps }: { steps: Step[] }) {
  if (!steps.some(({ offered }) => offered)) return null;
  const bars = (height: (step: Step) => number) =>
    steps.map((step, i) => `M${i} 1v${-height(step).toFixed(2)}h1V1z`).join("");
  const total = steps.reduce((sum, { missed }) => sum + missed, 0);
  return (
    <svg
      class="misses"
      viewBox={`0 0 ${steps.length} 1`}
      preserveAspectRatio="none"
      role="img"
      aria-label={plural(total, "miss", "misses")}
    >
      <path d={bars(({ offered }) => Number(offered > 0))} />
      <path d={bars(({ offered, missed }) => missed && Math.max(missed / offered, 0.15))} />
    </svg>
  );
}
