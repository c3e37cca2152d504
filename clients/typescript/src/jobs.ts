import { PacerError, sleep, type HeaderMap, type Http } from "./http.js";

/** The members that most callers need; the manual lists the rest. */
export interface JobState {
  id: string;
  state: string;
  done: number;
  failed: number;
  total: number;
  eta_s: number | null;
  cost_usd: number | null;
  waiting_on: string | null;
  error: { code: string; message: string } | null;
  approval: Record<string, unknown> | null;
  summary: Record<string, unknown> | null;
  events_url: string;
}

export interface JobResult<Body = unknown> {
  index: number;
  custom_id: string | null;
  status: number;
  body: Body;
  degraded?: string[];
}

const POLL_MS = 250;
const PATIENCE_MS = 60_000;

export const jobPath = (id: string) => `/pacer/jobs/${encodeURIComponent(id)}`;

/** Long work that pacer keeps on disk and runs in the background. */
export class Job {
  readonly id: string;

  constructor(
    private readonly http: Http,
    public state: JobState,
    private readonly who: HeaderMap,
  ) {
    this.id = state.id;
  }

  private async ask(method: string, what: string, body?: object): Promise<JobState> {
    const path = jobPath(this.id) + what;
    this.state = await this.http.ask(method, path, JSON.stringify(body), this.who);
    return this.state;
  }

  refresh(): Promise<JobState> {
    return this.ask("GET", "");
  }

  cancel(): Promise<JobState> {
    return this.ask("POST", "/cancel");
  }

  /** Lets a paused job go on. It needs an admin's key. */
  resume(): Promise<JobState> {
    return this.ask("POST", "/resume");
  }

  approve(reason?: string): Promise<JobState> {
    return this.ask("POST", "/approve", { reason });
  }

  reject(reason?: string): Promise<JobState> {
    return this.ask("POST", "/reject", { reason });
  }

  /** Those there are so far, in order. */
  async *results<Body = unknown>(): AsyncGenerator<JobResult<Body>> {
    for await (const line of this.http.lines(`${jobPath(this.id)}/results`, this.who)) {
      yield JSON.parse(line);
    }
  }

  /** Until it has ended, is paused or awaits approval. It outlasts a restart of the gateway. */
  async wait(
    options: { onProgress?: (state: JobState) => void; signal?: AbortSignal } = {},
  ): Promise<JobState> {
    for (let answeredAt = performance.now(), told = ""; ; await sleep(POLL_MS)) {
      options.signal?.throwIfAborted();
      try {
        await this.refresh();
        answeredAt = performance.now();
      } catch (error) {
        const mayPass = error instanceof PacerError && (error.status ?? 500) >= 500;
        if (!mayPass || performance.now() - answeredAt > PATIENCE_MS) throw error;
      }
      const { state, done, waiting_on } = this.state;
      const news = `${state} ${done} ${waiting_on}`;
      if (told !== news) options.onProgress?.(this.state);
      told = news;
      if (state !== "queued" && state !== "running") return this.state;
    }
  }
}
