// All that decides what is shown lives in the URL's query.
import { shared } from "./shared";

export type Params = Record<string, string | null | undefined>;

export const DEFAULT_SINCE = "1h";
/** Kept from page to page. */
export const FILTERS = ["workflow", "model", "tier", "tenant"];
const KEPT = ["since", "from", "to", "live", ...FILTERS];

const read = (): Params => Object.fromEntries(new URLSearchParams(location.search));
export const place = shared(read());
addEventListener("popstate", () => place.set(read()));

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

export function go(changes: Params) {
  history.pushState(null, "", hrefOf(changes));
  place.set(read());
  if ("page" in changes) scrollTo(0, 0);
}

export function windowOf({ since, from, to }: Params): Params {
  return from || to ? { from, to } : { since: since || DEFAULT_SINCE };
}

/** The time range and filters, as the data API takes them. */
export function useScope(filters = FILTERS): Params {
  const params = place.use();
  return { ...windowOf(params), ...pick(params, filters) };
}
