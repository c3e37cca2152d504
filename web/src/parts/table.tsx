import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

import { figure, label, type Row } from "../data";
import { count, titled } from "../format";
import { go, type Params, place } from "../place";
import { Figure, Name } from "./basics";

const ROWS_AT_A_TIME = 100;

export interface Column<T> {
  title: string;
  cell: (row: T) => ComponentChildren;
  /** "number" is set to the right, "wide" and "fill" take the spare room, and "prose" and "wraps"
   * break lines. Only a large screen has "extra". A phone drops "minor", and gives "whole" a line
   * of its own, with no title unless it is "named". */
  class?: string;
  /** Its name in the URL's `sort`, and what it sorts by. */
  sort?: [name: string, value: (row: T) => number | string | null];
}

export function figureColumn(title: string, column: string, more = ""): Column<Row> {
  return {
    title,
    class: `number ${more}`,
    cell: (row) => <Figure row={row} column={column} />,
    sort: [column, (row) => figure(row, column)],
  };
}

/** For a page of a longer list, which only the server can sort. */
export function plainColumn(title: string, column: string, more = ""): Column<Row> {
  return { ...figureColumn(title, column, more), sort: undefined };
}

export function labelColumn(name: string, to?: (value: string) => Params) {
  const cell = (row: Row) => {
    const value = label(row, name);
    return <Name of={value} to={value ? to?.(value) : undefined} />;
  };
  return {
    title: titled(name),
    cell,
    sort: [name, (row) => label(row, name)],
  } satisfies Column<Row>;
}

/** `order` is a column's name, with "-" before it for the largest first. Unknowns go last. */
function sorted<T>(rows: T[], columns: Column<T>[], order: string): T[] {
  const sign = order.startsWith("-") ? -1 : 1;
  const value = columns.find(({ sort }) => sort?.[0] === order.replace(/^-/, ""))?.sort?.[1];
  if (!value) return rows;
  return [...rows].sort((a, b) => {
    const [left, right] = [value(a), value(b)];
    if (left == null || right == null) return Number(left == null) - Number(right == null);
    return sign * (Number(left > right) - Number(left < right));
  });
}

function Heading<T>({ column, order }: { column: Column<T>; order: string }) {
  const name = column.sort?.[0];
  const state = order === name ? "ascending" : order === `-${name}` ? "descending" : undefined;
  const downward = state ? state === "ascending" : column.class?.includes("number");
  return (
    <th scope="col" class={column.class} aria-sort={state}>
      {name ? (
        <button onClick={() => go({ sort: downward ? `-${name}` : name })}>{column.title}</button>
      ) : (
        column.title
      )}
    </th>
  );
}

/** A browser takes the focus from a row that moves. */
function useKeptFocus() {
  const box = useRef<HTMLDivElement>(null);
  const before = document.activeElement as HTMLElement | null;
  useLayoutEffect(() => {
    if (document.activeElement === document.body && box.current?.contains(before))
      before?.focus({ preventScroll: true });
  });
  return box;
}

/** If not, each row becomes a tile there. */
function fitsPhone(columns: { class?: string }[]): boolean {
  const shown = columns.filter((column) => !/minor|extra/.test(column.class ?? ""));
  return shown.length <= 4 && !shown.some((column) => column.class?.includes("whole"));
}

export function Table<T>(props: {
  rows: T[];
  columns: Column<T>[];
  keyOf: (row: T) => unknown;
  order?: string;
}) {
  const { rows, columns } = props;
  const params = place.use();
  const order = params.sort ?? props.order ?? "";
  const shown = Number(params.rows) || ROWS_AT_A_TIME;
  const showMore = () => go({ rows: String(shown + ROWS_AT_A_TIME) }, true);
  return (
    <div class="scroller" ref={useKeptFocus()}>
      <table class={fitsPhone(columns) ? "" : "tiles"}>
        <thead>
          <tr>
            {columns.map((column) => (
              <Heading key={column.title} column={column} order={order} />
            ))}
          </tr>
        </thead>
        <tbody>
          {sorted(rows, columns, order)
            .slice(0, shown)
            .map((row) => (
              <tr key={JSON.stringify(props.keyOf(row))}>
                {columns.map((column) => (
                  <td key={column.title} class={column.class} data-title={column.title}>
                    {column.cell(row)}
                  </td>
                ))}
              </tr>
            ))}
        </tbody>
      </table>
      {rows.length > shown && (
        <footer>
          <button onClick={showMore}>Show more</button>
          {count(shown)} of {count(rows.length)}
        </footer>
      )}
    </div>
  );
}
