// A list that is not whole leads to the rest, or says that it is cut.
import { useState } from "preact/hooks";

import { count, moment } from "../format";
import { type Params, place } from "../place";
import { Link, type Parent } from "./basics";

/** For a route that gives `next` and takes it back as `before`. Each of several lists on a page
 * needs a `name` of its own for that in the URL. */
export function Pager(props: {
  of: string;
  name?: string;
  next?: string | null;
  searchedFrom?: string | null;
}) {
  const { of, name = "before", next, searchedFrom } = props;
  const before = place.use()[name];
  if (!next && !before) return null;
  return (
    <footer>
      {before && <Link to={{ [name]: null }}>Back to the latest</Link>}
      {next && <Link to={{ [name]: next }}>Older {of}</Link>}
      {searchedFrom && <span>This search reached back to {moment(searchedFrom)}.</span>}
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
