import { identity, newId, type HeaderMap } from "./http.js";
import type { Reporter } from "./reporter.js";

export type SpanKind = "queue" | "retrieval" | "tool" | "validation" | "persistence" | "other";
type Level = "low" | "medium" | "high";

/** Set these inside the work. An exception sets `status` by itself. */
export interface Span {
  status: "ok" | "cancelled" | "error" | "timeout";
  costUsd?: number;
}

export interface CallOptions {
  workflow?: string;
  risk?: Level;
  difficulty?: Level;
  /** Whether the time since the run began, or its last call ended, counts against this call. */
  elapsed?: boolean;
}

const ELAPSED_MAX_MS = 86_400_000;
const msSince = (start: number) => Math.round((performance.now() - start) * 1000) / 1000;

/** All the calls, and the application's own work, that serve one user action. */
export class Run {
  readonly path: string;
  private readonly started = performance.now();
  private idleSince = this.started;
  private openCalls = 0;
  private firstVisibleMs: number | undefined;
  private isFinished = false;

  constructor(
    private readonly reporter: Reporter,
    readonly who: HeaderMap,
    readonly id = newId(),
  ) {
    this.path = `/pacer/runs/${encodeURIComponent(id)}`;
  }

  /** Hands `work` the headers of one call. Read a stream to its end inside it. */
  async call<T>(
    work: (headers: HeaderMap) => T | PromiseLike<T>,
    { workflow, risk, difficulty, elapsed = true }: CallOptions = {},
  ): Promise<T> {
    const headers = { ...this.who, ...identity({ run: this.id, workflow, risk, difficulty }) };
    if (elapsed && this.openCalls === 0) {
      headers["x-pacer-elapsed-ms"] = String(Math.min(msSince(this.idleSince), ELAPSED_MAX_MS));
    }
    this.openCalls++;
    try {
      return await work(headers);
    } finally {
      this.openCalls--;
      this.idleSince = performance.now();
    }
  }

  /** Times `work`. For a tool, `name` is its name in the request. */
  async span<T>(name: string, kind: SpanKind, work: (span: Span) => T | PromiseLike<T>): Promise<T> {
    const span: Span = { status: "ok" };
    const [start, started] = [Date.now(), performance.now()];
    try {
      return await work(span);
    } catch (error) {
      span.status = (error as Error | null)?.name === "AbortError" ? "cancelled" : "error";
      throw error;
    } finally {
      const timing = { name, kind, start, duration_ms: msSince(started) };
      this.report("spans", { ...timing, status: span.status, cost_usd: span.costUsd });
    }
  }

  /** Tells those who listen at the run's events URL. */
  status(message: string): void {
    this.report("status", { message });
  }

  /** Call it when the user sees something. Only the first time counts. */
  markVisible(): void {
    this.firstVisibleMs ??= msSince(this.started);
  }

  /** Only the first time counts. */
  finish(success = true): void {
    if (this.isFinished) return;
    this.isFinished = true;
    const timing = { first_visible_ms: this.firstVisibleMs, end_to_end_ms: msSince(this.started) };
    this.report("finish", { success, ...timing });
  }

  private report(what: string, members: object): void {
    this.reporter.send("POST", `${this.path}/${what}`, members, this.who);
  }
}
