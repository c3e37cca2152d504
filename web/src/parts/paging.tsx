// A list that is not whole leads to the rest, or says that it is cut.
import { useState } from "preact/hooks";

import { count } from "../format";
import { type Params, place } from "../place";
import { Link, type Parent } from "./basics";

/** `name` is the URL's parameter that takes `next`: each list on a page needs its own. `of` names
 * the rows of a list that has the latest first. */
export function Pager(
  props: Parent & { name?: string; of?: string; next?: string | number | null },
) {
  const { name = "before", of, next } = props;
  const at = place.use()[name];
  if (!next && !at) return null;
  return (
    <footer>
      {at && <Link to={{ [name]: null }}>{of ? "Back to the latest" : "First page"}</Link>}
      {!!next && <Link to={{ [name]: String(next) }}>{of ? `Older ${of}` : "Next page"}</Link>}
      {props.children}
    </footer>
  );
}

/** Whether the focus is in a live list, which must then stand still; and the list's handlers. */
export function useHold() {
  const params = place.use();
  const [heldAt, setHeldAt] = useState<Params | null>(null);
  const handlers = { onFocusIn: () => setHeldAt(place.get()), onFocusOut: () => setHeldAt(null) };
  return [heldAt === params, handlers] as const;
}

/** Its children say how to get the rest. Without a total, there is known to be more. */
export function Cut(props: Parent & { shown: number; total?: number | null; of: string }) {
  const { shown, total, of } = props;
  if (total != null && total <= shown) return null;
  return (
    <footer>
      <span>
        Showing {count(shown)} {total == null ? "of the" : `of ${count(total)}`} {of}.{" "}
        {props.children}
      </span>
    </footer>
  );
}
