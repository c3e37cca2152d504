// What a replay predicts, beside what happened.
import { figure, type Row } from "../data";
import { count, formatOf, moment, plural, printable, zone } from "../format";
import { Badge, Card, Figure, Name } from "../parts/basics";
import { type Column, Table } from "../parts/table";
import { place } from "../place";

interface Replayed {
  workflow: string;
  actual: Row;
  self_check: Row | null;
  predicted: (Row & { intervals: Row }) | null;
  reason: string | null;
}

export interface Prediction {
  window: { from: string; to: string };
  calls_limit: number;
  notes: string[];
  workflows: Replayed[];
}

const FIGURES = Object.entries({
  attainment: "Calls in budget",
  "ttft_ms.p50": "First token p50",
  "ttft_ms.p95": "First token p95",
  "total_ms.p50": "Total p50",
  "total_ms.p95": "Total p95",
  error_rate: "Errors",
  timeout_rate: "Timeouts",
  refusal_rate: "Refused",
  cut_rate: "Cut short",
  cost_usd: "Cost",
  calls: "Calls",
});
const HEADLINES = ["attainment", "ttft_ms.p95", "total_ms.p95", "cost_usd"];

function intervalOf({ predicted }: Replayed, column: string): [number, number] | null {
  const [name = "", part] = column.split(".");
  const whole = predicted?.intervals[name];
  const interval = part ? (whole as Row | undefined)?.[part] : whole;
  return Array.isArray(interval) ? (interval as [number, number]) : null;
}

/** Against the self-check, so that the replay's own error cancels out. */
function shiftOf(row: Replayed, column: string): "better" | "worse" | null {
  const [before, interval] = [figure(row.self_check ?? {}, column), intervalOf(row, column)];
  if (before == null || !interval || column === "calls") return null;
  const slack = Math.abs(before) * 1e-6;
  if (interval[0] - slack <= before && before <= interval[1] + slack) return null;
  return interval[0] > before === (column === "attainment") ? "better" : "worse";
}

function Details({ of: row }: { of: Replayed }) {
  const range = (column: string) => {
    const [low = 0, high = 0] = intervalOf(row, column) ?? [];
    return low < high && `${formatOf(column)(low)} to ${formatOf(column)(high)}`;
  };
  const shift = (column: string) => {
    const way = shiftOf(row, column);
    return way && <Badge tone={way === "better" ? "good" : "bad"}>{way}</Badge>;
  };
  const side = (title: string, of: Row | null, more = ""): Column<[string, string]> => ({
    title,
    class: `number ${more}`,
    cell: ([column]) => <Figure row={of ?? {}} column={column} />,
  });
  const columns: Column<[string, string]>[] = [
    { title: "Figure", class: "wraps", cell: ([, title]) => title },
    side("Actual", row.actual),
    side("Self-check", row.self_check, "minor"),
    side("Predicted", row.predicted),
    { title: "Shift", cell: ([column]) => shift(column) },
    { title: "95% interval", class: "minor faint", cell: ([column]) => range(column) },
  ];
  const isKnown = ([column]: [string, string]) =>
    (figure(row.actual, column) ?? figure(row.predicted ?? {}, column)) != null;
  return (
    <Card title="Actual and predicted" note={printable(row.workflow)}>
      {row.reason && <p class="notice">There is no prediction. {printable(row.reason)}</p>}
      <Table rows={FIGURES.filter(isKnown)} columns={columns} keyOf={([column]) => column} />
      <footer>
        The self-check replays the calls with no change, so its distance from the actual figure is
        the replay's own error. A shift is marked if it lies outside the interval.
      </footer>
    </Card>
  );
}

function headline([column, title]: [string, string]): Column<Replayed> {
  const cell = (row: Replayed) =>
    figure(row.actual, column) != null && (
      <span class="shift">
        <Figure row={row.actual} column={column} /> →{" "}
        <span class={shiftOf(row, column) ?? ""}>
          <Figure row={row.predicted ?? {}} column={column} />
        </span>
      </span>
    );
  return { title, class: "number", cell };
}

function Effect({ of: row }: { of: Replayed }) {
  const ways = new Set(FIGURES.map(([column]) => shiftOf(row, column)));
  if (!row.predicted) return <Badge tone="warn">No prediction</Badge>;
  if (ways.has("better") && ways.has("worse")) return <Badge tone="warn">Mixed</Badge>;
  if (ways.has("worse")) return <Badge tone="bad">Worse</Badge>;
  return ways.has("better") ? (
    <Badge tone="good">Better</Badge>
  ) : (
    <Badge tone="plain">No clear shift</Badge>
  );
}

const COLUMNS: Column<Replayed>[] = [
  { title: "Workflow", cell: ({ workflow }) => <Name of={workflow} to={{ workflow }} /> },
  { title: "Effect", cell: (row) => <Effect of={row} /> },
  ...FIGURES.filter(([column]) => HEADLINES.includes(column)).map(headline),
];

export function Predicted({ of: { window, workflows, notes, calls_limit } }: { of: Prediction }) {
  const { workflow } = place.use();
  const calls = workflows.reduce((sum, { actual }) => sum + (figure(actual, "calls") ?? 0), 0);
  const isMoved = (row: Replayed) => FIGURES.some(([column]) => shiftOf(row, column));
  const shown = workflow
    ? workflows.find((row) => row.workflow === workflow)
    : (workflows.find(isMoved) ?? workflows[0]);
  return (
    <>
      <p role="status">
        Replayed {plural(calls, "call")}, from {moment(window.from)} to {moment(window.to)}{" "}
        {zone(window.to)}.
        {calls >= 0.9 * calls_limit &&
          ` A replay here takes the newest ${count(calls_limit)} at most; pacer whatif takes all.`}
      </p>
      {shown ? (
        <Details of={shown} />
      ) : (
        <p class="notice">{printable(workflow ?? "")} had no calls in this range.</p>
      )}
      <Card title="Every workflow" note="actual → predicted">
        <Table rows={workflows} columns={COLUMNS} keyOf={(row) => row.workflow} />
        {notes.length > 0 && <footer>{printable(notes.join(" "))}</footer>}
      </Card>
    </>
  );
}
