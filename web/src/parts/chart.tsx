// Figures over time. The pointer or the arrow keys read a moment, and a drag or Enter zooms in.
import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";

import { figure, type Point, type Series } from "../data";
import { type Amount, brief, clock, day, type Format, formatOf, moment } from "../format";
import { go } from "../place";
import { useTheme } from "../theme";
import { Empty } from "./basics";

const HEIGHT = 168;
/** A finger that moves less than this has only tapped. */
const TAP_PX = 12;
const FONT = "11px Inter, system-ui, sans-serif";

export interface Line {
  title: string;
  /** The name of a CSS variable. */
  colour: string;
  value: (point: Point) => Amount;
}

interface Props {
  series: Series;
  lines: Line[];
  format: Format;
  /** As bars, each on top of the one before. */
  stacked?: boolean;
  limit?: Amount;
}

export function lineOf(title: string, column: string, colour = "data"): Line {
  return { title, colour, value: (point) => figure(point.total, column) };
}

const secondsOf = (point: Point) => Date.parse(point.time) / 1000;
const colourOf = (name: string) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function zoom(fromSeconds: number, toSeconds: number) {
  const [from, to] = [Math.floor(fromSeconds), Math.ceil(toSeconds)].map((seconds) =>
    new Date(seconds * 1000).toISOString().replace(".000", ""),
  );
  go({ since: null, from, to });
}

/** The last line comes first, so that the first is painted on top. Stacked values are sums. */
function dataOf({ series, lines, stacked }: Props): uPlot.AlignedData {
  const middles = series.points.map((point) => secondsOf(point) + series.step_s / 2);
  const values = lines.map((line, index) =>
    series.points.map((point) =>
      stacked
        ? lines.slice(0, index + 1).reduce((sum, below) => sum + (below.value(point) ?? 0), 0)
        : (line.value(point) ?? null),
    ),
  );
  return [middles, ...values.reverse()];
}

function timeLabels(_: uPlot, splits: number[], _axis: number, _space: number, step: number) {
  return splits.map((seconds) => {
    const at = new Date(seconds * 1000);
    return clock(at) === "00:00:00" ? day(at) : clock(at, step < 60);
  });
}

/** A value between two gaps makes no line, so it gets a dot. */
function lonePoints(plot: uPlot, index: number): number[] {
  const values = Array.from(plot.data[index] ?? []);
  return values.flatMap((_, i) => (values[i - 1] == null && values[i + 1] == null ? [i] : []));
}

function seriesOf(line: Line, stacked?: boolean): uPlot.Series {
  const colour = colourOf(line.colour);
  if (stacked) {
    // The series are in reverse, so the one after this is the one below it.
    const of = (offset: number): uPlot.Series.BarsPathBuilderFacet => ({
      unit: 1,
      values: ({ data }, index) => Array.from(data[0], (_, i) => data[index + offset]?.[i] ?? 0),
    });
    const paths = uPlot.paths.bars?.({ size: [0.8, 40], disp: { y0: of(1), y1: of(0) } });
    return { fill: colour, width: 0, paths, points: { show: false } };
  }
  const points = { show: false, filter: lonePoints, size: 4, fill: colour };
  return { stroke: colour, width: 1.5, points };
}

function drawLimit(plot: uPlot, limit: number) {
  const { ctx, bbox } = plot;
  const y = Math.round(plot.valToPos(limit, "y", true)) + 0.5;
  if (y < bbox.top) return;
  ctx.save();
  ctx.fillStyle = colourOf("bad-wash");
  ctx.globalCompositeOperation = "destination-over";
  ctx.fillRect(bbox.left, bbox.top, bbox.width, y - bbox.top);
  ctx.globalCompositeOperation = "source-over";
  ctx.strokeStyle = colourOf("bad");
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash([4 * devicePixelRatio, 4 * devicePixelRatio]);
  ctx.stroke(new Path2D(`M${bbox.left} ${y}h${bbox.width}`));
  ctx.restore();
}

/** A limit far above the data is left out of view, since it would flatten the lines. */
function topOf(highest: number | null, limit: Amount): number {
  const top = highest || limit || 1;
  return 1.12 * (limit && limit < 10 * top ? Math.max(top, limit) : top);
}

function optionsOf(latest: { current: Props }, onCursor: (index: number | null) => void) {
  const { lines, stacked } = latest.current;
  const axis = { font: FONT, stroke: colourOf("faint"), ticks: { show: false }, gap: 6 };
  const half = () => latest.current.series.step_s / 2;
  const onSelect = (plot: uPlot) => {
    const { left, width } = plot.select;
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    if (width > 4) zoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  };
  const options: uPlot.Options = {
    width: 300,
    height: HEIGHT,
    padding: [6, 26, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { setScale: false } },
    series: [{}, ...lines.map((line) => seriesOf(line, stacked)).reverse()],
    scales: {
      x: { range: (_, first, last) => [first - half(), last + half()] },
      y: { range: (_, _lowest, highest) => [0, topOf(highest, latest.current.limit)] },
    },
    axes: [
      { ...axis, size: 24, space: 80, grid: { show: false }, values: timeLabels },
      {
        ...axis,
        size: (_, labels) => 14 + 6.5 * Math.max(3, ...(labels ?? []).map((text) => text.length)),
        grid: { stroke: colourOf("grid"), width: 1 },
        values: (_, splits) =>
          splits
            .map((value) => (value ? brief(latest.current.format(value)) : "0"))
            .map((text, i, all) => (text === all[i - 1] ? "" : text)),
      },
    ],
    hooks: {
      draw: [(plot) => void (latest.current.limit && drawLimit(plot, latest.current.limit))],
      setCursor: [(plot) => onCursor(plot.cursor.idx ?? null)],
      setSelect: [onSelect],
    },
  };
  return options;
}

/** uPlot selects with the mouse only. A drag up or down still scrolls the page. */
function selectByTouch(plot: uPlot) {
  const xOf = ({ clientX }: PointerEvent) =>
    Math.min(Math.max(clientX - plot.over.getBoundingClientRect().left, 0), plot.over.clientWidth);
  let start = 0;
  const select = (event: PointerEvent) => {
    if (event.pointerType === "mouse" || !event.isPrimary) return;
    if (event.type === "pointerdown") start = xOf(event);
    const moved = event.type === "pointercancel" ? 0 : Math.abs(xOf(event) - start);
    const width = moved > TAP_PX ? moved : 0;
    const box = {
      left: Math.min(start, xOf(event)),
      width,
      top: 0,
      height: plot.over.clientHeight,
    };
    plot.setSelect(box, event.type === "pointerup");
  };
  for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"] as const)
    plot.over.addEventListener(
      type,
      (event) => (event.buttons || type !== "pointermove") && select(event),
    );
}

function Plot(props: Props) {
  const { series, lines, format, limit } = props;
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | null>(null);
  const latest = useRef(props);
  latest.current = props;
  const [index, setIndex] = useState<number | null>(null);
  const theme = useTheme();

  useEffect(() => {
    const element = box.current;
    if (!element) return;
    const made = (plot.current = new uPlot(optionsOf(latest, setIndex), dataOf(props), element));
    selectByTouch(made);
    const observer = new ResizeObserver(() =>
      made.setSize({ width: element.clientWidth, height: HEIGHT }),
    );
    observer.observe(element);
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [theme, lines.map((line) => line.title).join()]);
  useEffect(() => plot.current?.setData(dataOf(props)), [series, limit]);

  const point = index == null ? undefined : series.points[index];
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key === "Enter" && point) zoom(secondsOf(point), secondsOf(point) + series.step_s);
    const last = series.points.length - 1;
    const from = index ?? last + 1;
    const moves = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: last };
    if (!Object.hasOwn(moves, event.key) || !plot.current) return;
    event.preventDefault();
    const to = Math.min(Math.max(moves[event.key as keyof typeof moves], 0), last);
    const left = plot.current.valToPos(plot.current.data[0][to] ?? 0, "x");
    plot.current.setCursor({ left, top: 0 });
  };
  return (
    <div class="chart">
      <div
        ref={box}
        class="plot"
        tabIndex={0}
        role="application"
        aria-label="Chart. The arrow keys read it, and Enter zooms in."
        onKeyDown={onKeyDown}
        onBlur={() => plot.current?.setCursor({ left: -10, top: -10 })}
      />
      <ul class="key" aria-live={point ? "polite" : "off"}>
        {lines.map((line) => (
          <li key={line.title}>
            <i style={{ background: `var(--${line.colour})` }} />
            {line.title} {point && <b>{format(line.value(point))}</b>}
          </li>
        ))}
        {limit != null && (
          <li>
            <i class="dashes" />
            budget {brief(format(limit))}
          </li>
        )}
        <li class="when">{point && moment(point.time, series.step_s < 60)}</li>
      </ul>
    </div>
  );
}

export function Chart(props: Props & { absent?: string }) {
  const isKnown = (line: Line) => props.series.points.some((point) => line.value(point) != null);
  if (props.lines.some(isKnown)) return <Plot {...props} />;
  return <Empty title="Not measured">{props.absent}</Empty>;
}

const RANKS = [
  ["p50", "data-soft"],
  ["p95", "data"],
  ["p99", "data-strong"],
] as const;
export const percentileColumns = (of: string) => RANKS.map(([rank]) => `${of}.${rank}`);

export function Percentiles(props: {
  series: Series;
  of: string;
  limit?: Amount;
  absent?: string;
}) {
  const lines = RANKS.map(([rank, colour]) => lineOf(rank, `${props.of}.${rank}`, colour));
  return <Chart {...props} lines={lines} format={formatOf(props.of)} />;
}

export const OUTCOME_COLUMNS = ["calls", "offered", "attainment", "error_rate", "timeout_rate"];

export function Outcomes({ series }: { series: Series }) {
  const of = ({ total }: Point, column: string) => figure(total, column) ?? 0;
  const calls = (point: Point, share: string) =>
    Math.round(of(point, "offered") * of(point, share));
  const failed = (point: Point) => calls(point, "error_rate") + calls(point, "timeout_rate");
  const missed = (point: Point) =>
    of(point, "offered") - calls(point, "attainment") - failed(point);
  const apart = (point: Point) => of(point, "calls") - of(point, "offered");
  const lines: Line[] = [
    { title: "within budget", colour: "data-soft", value: (point) => calls(point, "attainment") },
    { title: "missed", colour: "warn-fill", value: missed },
    { title: "failed", colour: "bad-fill", value: failed },
  ];
  if (series.points.some(apart))
    lines.push({ title: "counted apart", colour: "grey", value: apart });
  return <Chart series={series} lines={lines} format={formatOf("calls")} stacked />;
}
