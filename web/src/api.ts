import { useEffect, useState } from "preact/hooks";

import { type Params, place, queryOf } from "./place";
import { remembered, shared } from "./shared";

const REFRESH_MS = 3000;
/** A costly answer is asked for less often, so that an open page takes little from the calls. */
const REST_PER_WORK = 20;
const REST_MS_MAX = 120_000;

export const accessKey = remembered("sessionStorage", "pacer-key");
/** The status with which pacer turned the key down, or 0. */
export const refusal = shared(0);
export const reachable = shared(true);
const generation = shared(0);
export const refreshAll = () => generation.set(generation.get() + 1);

export class Failure extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export async function request(path: string, init: RequestInit = {}, key = accessKey.get()) {
  const headers: Record<string, string> = key ? { authorization: `Bearer ${key}` } : {};
  if (init.body) headers["content-type"] = "application/json";
  const response = await fetch(`pacer/${path}`, { ...init, headers, cache: "no-store" }).catch(
    () => null,
  );
  if (!init.signal?.aborted) reachable.set(!!response);
  if (!response) throw new Failure(0, "pacer does not answer.");
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Failure(response.status, body?.error?.message ?? `HTTP status ${response.status}.`);
}

export function asFailure(error: unknown): Failure {
  return error instanceof Failure ? error : new Failure(0, "The answer could not be read.");
}

export interface Loaded<T> {
  data?: T;
  failure?: Failure;
  /** `data`, if there is any, still answers the previous question. */
  busy: boolean;
}

/** Asks again and again while the page is live and in view. Without a path it asks nothing. */
export function useData<T>(path: string | null, params: Params = {}): Loaded<T> {
  const url = path && path + queryOf(params);
  const [state, setState] = useState<{ url?: string; data?: T; failure?: Failure }>({});
  const isPast = !!params.to && Date.parse(params.to) < Date.now() - 3_600_000;
  const live = place.use().live !== "off" && !isPast;
  const asked = generation.use();
  useEffect(() => {
    if (!url) return;
    const controller = new AbortController();
    const { signal } = controller;
    const load = async () => {
      const start = performance.now();
      try {
        const data = await (await request(url, { signal })).json();
        if (!signal.aborted) setState({ url, data });
      } catch (error) {
        if (signal.aborted) return;
        const failure = asFailure(error);
        if (failure.status === 401 || failure.status === 403) refusal.set(failure.status);
        setState((last) => ({ url, failure, data: last.url === url ? last.data : undefined }));
      }
      const rest = Math.min((performance.now() - start) * REST_PER_WORK, REST_MS_MAX);
      if (live) setTimeout(again, Math.max(REFRESH_MS, rest));
    };
    const again = () => {
      if (signal.aborted) return;
      if (document.hidden) addEventListener("visibilitychange", again, { once: true, signal });
      else void load();
    };
    void load();
    return () => controller.abort();
  }, [url, live, asked]);
  if (!url) return { busy: false };
  const busy = state.url !== url;
  return { data: state.data, failure: busy ? undefined : state.failure, busy };
}

export async function download(path: string, params: Params, name: string) {
  const response = await request(path + queryOf({ ...params, format: "csv" }));
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
