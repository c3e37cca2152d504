import { useEffect, useState } from "preact/hooks";

import { type Poll, polls } from "./freshness";
import { type Params, place, queryOf } from "./place";
import { remembered, shared } from "./shared";

const REFRESH_MS = 3000;
/** A costly answer is asked for less often, so that an open page takes little from the calls. */
const REST_PER_WORK = 20;
const REST_MS_MAX = 120_000;
const LATE_MS = 5000;
const ANSWERS_KEPT = 40;

export const accessKey = remembered("sessionStorage", "pacer-key");
/** The status with which pacer turned the key down, or 0. */
export const refusal = shared(0);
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
  /** `data`, if there is any, is an earlier answer, or one to the previous question. */
  busy: boolean;
}

/** The latest answers, so that Back shows at once what was there. */
const answers = new Map<string, { data: unknown; at: number }>();

function keep(url: string, data: unknown) {
  answers.delete(url);
  answers.set(url, { data, at: Date.now() });
  const [oldest = ""] = answers.keys();
  if (answers.size > ANSWERS_KEPT) answers.delete(oldest);
}

export function forgetKey() {
  answers.clear();
  accessKey.set("");
  refusal.set(401);
}

/** Asks at once, and if `repeats`, again and again while the page is in view. */
function ask(
  url: string,
  poll: Poll,
  { repeats, signal }: { repeats: boolean; signal: AbortSignal },
  onAnswer: (failure?: Failure) => void,
) {
  let lastMs = 0;
  const load = async () => {
    const start = Date.now();
    const dueAt = (poll.dueAt = start + LATE_MS + 2 * lastMs);
    const failure = await request(url, { signal })
      .then(async (response) => keep(url, await response.json()))
      .then(() => undefined, asFailure);
    if (signal.aborted) return;
    if (failure?.status === 401 || failure?.status === 403) refusal.set(failure.status);
    const isBack = poll.isLost && !failure;
    Object.assign(poll, { dueAt: undefined, isLost: failure?.status === 0 });
    if (!failure) poll.answeredAt = Date.now();
    onAnswer(failure);
    if (isBack) refreshAll();
    // One slow answer may have been a stall. Only two in a row show a costly question.
    const tookMs = failure ? 0 : Date.now() - start;
    const costMs = Date.now() > dueAt ? 0 : Math.min(tookMs, lastMs);
    const rest = Math.min(costMs * REST_PER_WORK, REST_MS_MAX);
    lastMs = tookMs;
    if (repeats) setTimeout(again, Math.max(REFRESH_MS, rest));
  };
  const again = () => {
    if (signal.aborted) return;
    if (document.hidden) addEventListener("visibilitychange", again, { once: true, signal });
    else void load();
  };
  void load();
}

/** Keeps asking while the page is live. Without a path it asks nothing, and while `held` it stays
 * with the answer that it has. */
export function useData<T>(path: string | null, params: Params = {}, held = false): Loaded<T> {
  const url = path && path + queryOf(params);
  const [state, setState] = useState<{ url?: string; data?: T; failure?: Failure }>({});
  const isPast = !!params.to && Date.parse(params.to) < Date.now() - 3_600_000;
  const repeats = place.use().live !== "off" && !isPast;
  const asked = generation.use();
  const kept = (answers.get(url ?? "")?.data ?? (state.url === url ? state.data : undefined)) as T;
  const rests = held && !!kept;
  useEffect(() => {
    if (!url) return;
    const controller = new AbortController();
    const poll: Poll = {
      answeredAt: answers.get(url)?.at,
    };
    if (!isPast) polls.add(poll);
    const show = (failure?: Failure) =>
      setState((last) => {
        const data = (answers.get(url)?.data ?? (last.url === url ? last.data : undefined)) as T;
        return { url, failure, data };
      });
    if (rests) show();
    else ask(url, poll, { repeats, signal: controller.signal }, show);
    return () => {
      controller.abort();
      polls.delete(poll);
    };
  }, [url, repeats, asked, rests]);
  if (!url) return { busy: false };
  return state.url === url ? { ...state, busy: false } : { data: kept ?? state.data, busy: true };
}

export async function download(path: string, params: Params, name: string) {
  const response = await request(path + queryOf(params));
  const file = await response.blob().catch(() => {
    throw new Failure(0, "The download broke off, so nothing was saved.");
  });
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** `changed` is false where the action found nothing to do. */
export async function send<T>(method: string, path: string, body?: unknown, key?: string) {
  const response = await request(path, { method, body: JSON.stringify(body) }, key);
  const changed = response.headers.get("x-pacer-changed") !== "false";
  return { changed, answer: (await response.json()) as T };
}

/** The first lines of a stream, which may be far too long to hold. */
export async function firstLines(response: Response, most: number): Promise<string[]> {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  const lines: string[] = [];
  for (let rest = ""; reader && lines.length < most;) {
    const { done, value } = await reader.read();
    if (done) break;
    const pieces = (rest + value).split("\n");
    rest = pieces.pop() ?? "";
    lines.push(...pieces);
  }
  await reader?.cancel();
  return lines.slice(0, most);
}
