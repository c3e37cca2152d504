// Figures set against their limits.
import { figure, type Row, type Workflow } from "../data";
import { type Amount, brief, formatOf } from "../format";
import { Badge, Figure } from "./basics";
import type { Column } from "./table";

/** Without an error budget, a workflow is judged as its p95 figures are. */
const USUAL_ERROR_BUDGET = 0.05;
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

export function Verdict({ row, workflow }: { row: Row; workflow?: Workflow }) {
  const attainment = figure(row, "attainment");
  if ((figure(row, "refusal_rate") ?? 0) > 0.5) return <Badge tone="bad">Mostly refused</Badge>;
  if (attainment == null) return <Badge tone="plain">{row.calls ? "Not judged" : "Idle"}</Badge>;
  const burn = figure(row, "burn_rate");
  const spent = burn ?? (1 - attainment) / (workflow?.error_budget ?? USUAL_ERROR_BUDGET);
  if (spent > 1 + 1e-6) return <Badge tone="bad">Over budget</Badge>;
  return spent > 0.5 ? <Badge tone="warn">Near limit</Badge> : <Badge tone="good">On budget</Badge>;
}

/** A line too small for axes. What passes the limit is drawn in the colour of a miss. */
export function Spark({ values, limit }: { values: Amount[]; limit: Amount }) {
  const [width, height] = [160, 30];
  const top = Math.max(limit ?? 0, ...values.map((value) => value ?? 0));
  if (!top || values.every((value) => value == null)) return null;
  const y = (value: number) => (height - 2 - (value / top) * (height - 4)).toFixed(1);
  const x = (index: number) => ((index / Math.max(values.length - 1, 1)) * width).toFixed(1);
  const path = (isDrawn: (value: number) => boolean) =>
    values
      .map((value, i) => {
        if (value == null || !isDrawn(value)) return "";
        const before = values[i - 1];
        return `${before != null && isDrawn(before) ? "L" : "M"}${x(i)} ${y(value)}h0`;
      })
      .join("");
  return (
    <svg class="spark" viewBox={`0 0 ${width} ${height}`} preserveAspectRatio="none" aria-hidden>
      {limit != null && <path class="limit" d={`M0 ${y(limit)}H${width}`} />}
      <path d={path(() => true)} />
      {limit != null && <path class="over" d={path((value) => value > limit)} />}
    </svg>
  );
}
