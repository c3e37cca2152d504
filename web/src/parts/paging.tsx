// A list that is not whole leads to the rest, or says that it is cut.
import { count, moment } from "../format";
import { place } from "../place";
import { Link, type Parent } from "./basics";

/** For a route that gives `next` and takes it back as `before`. */
export function Pager(props: { of: string; next?: string | null; searchedFrom?: string | null }) {
  const { before } = place.use();
  if (!props.next && !before) return null;
  return (
    <footer>
      {before && <Link to={{ before: null }}>Back to the latest</Link>}
      {props.next && <Link to={{ before: props.next }}>Older {props.of}</Link>}
      {props.searchedFrom && <span>This search reached back to {moment(props.searchedFrom)}.</span>}
    </footer>
  );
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
