import { Http, PacerError, identity, newId, sleep, type HeaderMap } from "./http.js";
import { Job, jobPath, type JobState } from "./jobs.js";
import { Reporter } from "./reporter.js";
import { Run } from "./runs.js";

export interface PacerOptions {
  url?: string;
  apiKey?: string;
  tenant?: string;
  timeoutMs?: number;
  memoTimeoutMs?: number;
  /** Told when a report does not reach pacer. */
  onDrop?: (error: unknown) => void;
}

export interface RunOptions {
  id?: string;
  tenant?: string;
  tier?: string;
  user?: string;
  role?: string;
}

export interface SubmitOptions {
  parallel?: number;
  run?: Run;
  tenant?: string;
  idempotencyKey?: string;
}

const SUBMIT_TRIES = 3;

/** One gateway. Errors from pacer are PacerError. */
export class Pacer {
  private readonly http: Http;
  private readonly reporter: Reporter;

  constructor(private readonly options: PacerOptions = {}) {
    const { url = "http://127.0.0.1:4100", apiKey, timeoutMs = 30_000, onDrop } = options;
    this.http = new Http(url, apiKey ? { authorization: `Bearer ${apiKey}` } : {}, timeoutMs);
    this.reporter = new Reporter(this.http, onDrop);
  }

  /** How many reports did not reach pacer. */
  get dropped(): number {
    return this.reporter.dropped;
  }

  /** Starts a run's clock: call it when the user acts. */
  startRun(workflow: string, { id, tenant, tier, user, role }: RunOptions = {}): Run {
    const who = { ...this.who(tenant), ...identity({ workflow, tier, user, role }) };
    return new Run(this.reporter, who, id);
  }

  /** Does `work` as one run, which is a success unless it throws or finishes otherwise. */
  async run<T>(workflow: string, options: RunOptions, work: (run: Run) => Promise<T>): Promise<T> {
    const run = this.startRun(workflow, options);
    try {
      const result = await work(run);
      run.finish();
      return result;
    } finally {
      run.finish(false);
    }
  }

  feedback(
    correct: boolean | undefined,
    of: { run?: string; requestId?: string; tenant?: string; score?: number },
  ): void {
    const verdict = { run: of.run, request_id: of.requestId, correct, score: of.score };
    this.reporter.send("POST", "/pacer/feedback", verdict, this.who(of.tenant));
  }

  /** A link to the run's status messages, safe to hand to a browser. */
  async eventsUrl(run: Run): Promise<string> {
    const opened = await this.http.ask<{ events_url: string }>("POST", run.path, "", run.who);
    return this.http.url + opened.events_url;
  }

  /**
   * The JSON value that pacer keeps under `key`, else that of `compute`, which it then keeps. It
   * waits for pacer for `memoTimeoutMs` at most, and takes any failure for a miss.
   */
  async memo<T>(run: Run, key: string, compute: () => T | PromiseLike<T>): Promise<T> {
    let path: string | undefined;
    try {
      path = `/pacer/memo/${encodeURIComponent(key)}`; // throws if `slice` has split an emoji
      const timeoutMs = this.options.memoTimeoutMs ?? 250;
      return await this.http.ask<T>("GET", path, undefined, run.who, timeoutMs);
    } catch {
      const value = await compute();
      if (path && value !== undefined) this.reporter.send("PUT", path, value, run.who);
      return value;
    }
  }

  /** Each request is `{custom_id, url, body}`, or a bare chat body. */
  submit(workflow: string, requests: object[], options: SubmitOptions = {}): Promise<Job> {
    const { parallel, run, tenant, idempotencyKey } = options;
    const headers = { ...(run?.who ?? this.who(tenant)), ...identity({ workflow, run: run?.id }) };
    if (idempotencyKey) headers["idempotency-key"] = idempotencyKey;
    return this.createJob("/pacer/jobs", { workflow, requests, parallel }, headers);
  }

  /** Makes a job of the SDK's call that got `async_required`. Throws any other error again. */
  async resubmit(
    error: unknown,
    body: object,
    { headers = {}, url = "/v1/chat/completions" }: { headers?: HeaderMap; url?: string } = {},
  ): Promise<Job> {
    type Refusal = { code?: string; error?: Refusal } | null | undefined;
    const cause = (error as Refusal)?.error;
    if ((cause?.error ?? cause)?.code !== "async_required") throw error;
    return this.createJob(url, body, { ...this.who(), ...headers, prefer: "respond-async" });
  }

  async job(id: string, { tenant }: { tenant?: string } = {}): Promise<Job> {
    const who = this.who(tenant);
    return new Job(this.http, await this.http.ask("GET", jobPath(id), undefined, who), who);
  }

  /** Resolves once every report has been sent or dropped. */
  flush(): Promise<void> {
    return this.reporter.flush();
  }

  private who(tenant = this.options.tenant): HeaderMap {
    return identity({ tenant });
  }

  /** The Idempotency-Key makes it safe to ask again when the answer was lost. */
  private async createJob(path: string, body: object, given: HeaderMap): Promise<Job> {
    const headers = { "idempotency-key": newId(), ...given };
    const tenant = given["x-pacer-tenant"];
    for (let tries = 1; ; await sleep(250 * tries++)) {
      try {
        const state = await this.http.ask<JobState>("POST", path, JSON.stringify(body), headers);
        return new Job(this.http, state, tenant ? { "x-pacer-tenant": tenant } : {});
      } catch (error) {
        const wasLost = error instanceof PacerError && error.status === null;
        if (!wasLost || tries === SUBMIT_TRIES) throw error;
      }
    }
  }
}
