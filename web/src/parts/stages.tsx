// Where time goes, as bars of consecutive stages.
import type { ComponentChildren } from "preact";

import { figure, type Row } from "../data";
import { duration } from "../format";
import { Figure } from "./basics";
import { percent } from "./budget";

const CALL_STAGES = "app receive prepare queue retry connect model deliver".split(" ");

export interface Stage {
  name: string;
  column: string;
}

export const callStages = CALL_STAGES.map((name) => ({ name, column: `stages.${name}_ms` }));

export const RUN_STAGES = "queue retrieval model tool validation persistence approval other"
  .split(" ")
  .map((name) => ({ name, column: `${name}_ms` }));

const sumOf = (row: Row, stages: Stage[]) =>
  stages.reduce((sum, { column }) => sum + (figure(row, column) ?? 0), 0);

/** `scale` is the time that the whole width stands for. */
export function StageBar(props: { row: Row; stages?: Stage[]; scale?: number }) {
  const { row, stages = callStages } = props;
  const scale = props.scale || sumOf(row, stages);
  const parts = stages
    .map(({ name, column }) => ({ name, ms: figure(row, column) ?? 0 }))
    .filter(({ ms }) => ms > scale / 500);
  const words = parts.map(({ name, ms }) => `${name} ${duration(ms)}`).join(", ");
  return (
    <span class="stage-bar" role="img" aria-label={words} title={words}>
      {parts.map(({ name, ms }) => (
        <i key={name} class={`stage-${name}`} style={{ width: percent(ms / scale) }} />
      ))}
    </span>
  );
}

/** Only the stages that are long enough to be seen in one of the rows. */
export function StageKey({ rows, stages = callStages }: { rows: Row[]; stages?: Stage[] }) {
  const isSeen = ({ column }: Stage) =>
    rows.some((row) => (figure(row, column) ?? 0) > sumOf(row, stages) / 500);
  return (
    <ul class="key">
      {stages.filter(isSeen).map(({ name }) => (
        <li key={name}>
          <i class={`stage-${name}`} />
          {name.replace("_", " ")}
        </li>
      ))}
    </ul>
  );
}

/** A full bar for each row, which shows its shares. */
export function StageShares(props: {
  rows: Row[];
  stages?: Stage[];
  name: (row: Row) => ComponentChildren;
  total: string;
}) {
  return (
    <>
      <div class="bars">
        {props.rows.map((row, i) => (
          <div key={i}>
            <span>{props.name(row)}</span>
            <StageBar row={row} stages={props.stages} />
            <Figure row={row} column={props.total} />
          </div>
        ))}
      </div>
      <StageKey rows={props.rows} stages={props.stages} />
    </>
  );
}

/** One row's stages, each starting where the one before it ended. */
export function StageSteps({ row, stages = callStages }: { row: Row; stages?: Stage[] }) {
  const scale = sumOf(row, stages) || 1;
  const start = (index: number) => sumOf(row, stages.slice(0, index));
  return (
    <div class="bars">
      {stages.map(({ name, column }, i) => {
        const ms = figure(row, column);
        return (
          ms != null && (
            <div key={name}>
              <span>{name}</span>
              <Span from={start(i) / scale} length={ms / scale} class={`stage-${name}`} />
              <Figure row={row} column={column} />
            </div>
          )
        );
      })}
    </div>
  );
}

/** A bar, and marks, on a line that runs from 0 to 1. */
export function Span(props: {
  from: number;
  length: number;
  class: string;
  children?: ComponentChildren;
}) {
  const left = `min(${percent(props.from)}, 100% - 2px)`;
  return (
    <span class="lane">
      {props.length > 0 && <i class={props.class} style={{ left, width: percent(props.length) }} />}
      {props.children}
    </span>
  );
}
