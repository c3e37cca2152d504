// All that decides what is shown lives in the URL's query.
import { shared } from "./shared";

export type Params = Record<string, string | null | undefined>;

export const DEFAULT_SINCE = "1h";
/** Kept from page to page. */
export const FILTERS = ["workflow", "model", "tier", "tenant"];
/** What else can narrow a list. Other pages link to it with these. */
export const NARROWING = {
  calls: "upstream served_model route error_code http_status cache rules degraded missed has".split(
    " ",
  ),
  runs: ["step", "run_limit"],
};
/** Each list's place, which a new filter or range makes void. */
export const FIRST_PAGES = pick({}, [
  "before",
  "offset",
  "plans_after",
  "keys_before",
  "audit_before",
]);
const KEPT = ["since", "from", "to", "live", ...FILTERS];

/** Where the reader was in a view when they left it: how far down, and on which link. */
interface Bookmark {
  top: number;
  link: string | null;
}

const read = (): Params => Object.fromEntries(new URLSearchParams(location.search));
export const place = shared(read());

let bookmark: Bookmark | null = null;
history.scrollRestoration = "manual";
addEventListener("popstate", ({ state }) => {
  bookmark = state;
  place.set(read());
});

/** After Back or Forward, once the view is drawn. */
export function returnToBookmark() {
  if (!bookmark) return;
  const { top, link } = bookmark;
  bookmark = null;
  const links = Array.from(document.querySelectorAll<HTMLElement>("main a"));
  links.find((each) => each.getAttribute("href") === link)?.focus({ preventScroll: true });
  scrollTo(0, top);
}

export function pick(params: Params, names: string[]): Params {
  return Object.fromEntries(names.map((name) => [name, params[name]]));
}

export function queryOf(params: Params): string {
  const set = Object.entries(params).filter((entry): entry is [string, string] => !!entry[1]);
  return set.length ? `?${new URLSearchParams(set)}` : "";
}

function changed(changes: Params): Params {
  const kept = "page" in changes ? { page: null, ...pick(place.get(), KEPT) } : place.get();
  return { ...kept, ...changes };
}

export function hrefOf(changes: Params): string {
  return queryOf(changed(changes)) || location.pathname;
}

/** With `replace`, Back does not undo it. */
export function go(changes: Params, replace = false) {
  const href = hrefOf(changes);
  history.replaceState({ top: scrollY, link: href } satisfies Bookmark, "");
  history[replace ? "replaceState" : "pushState"](null, "", href);
  place.set(read());
  if (["page", "id", "run", "before"].some((name) => name in changes)) scrollTo(0, 0);
}

/** To something on that page. If it is the present one, its list stays as it is narrowed. */
export function onPage(page: string, changes: Params): Params {
  return place.get().page === page ? changes : { page, ...changes };
}

export function windowOf({ since, from, to }: Params): Params {
  return from || to ? { from, to } : { since: since || DEFAULT_SINCE };
}

/** The time range and filters, as the data API takes them. */
export function useScope(filters = FILTERS): Params {
  const params = place.use();
  return { ...windowOf(params), ...pick(params, filters) };
}
