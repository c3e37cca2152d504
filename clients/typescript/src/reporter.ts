import type { HeaderMap, Http } from "./http.js";

const WAITING_MAX = 1000;
const TIMEOUT_MS = 2000;

/** Sends reports in order and in the background, so that they never fail or slow the application. */
export class Reporter {
  dropped = 0;
  private waiting: Parameters<Http["ask"]>[] = [];
  private sending: Promise<void> | undefined;

  constructor(
    private readonly http: Http,
    private readonly onDrop?: (error: unknown) => void,
  ) {}

  send(method: string, path: string, value: unknown, headers: HeaderMap): void {
    try {
      if (this.waiting.length >= WAITING_MAX) throw new Error("too many reports are waiting");
      this.waiting.push([method, path, JSON.stringify(value), headers, TIMEOUT_MS]);
      this.sending ??= this.work();
    } catch (error) {
      this.drop(error);
    }
  }

  async flush(): Promise<void> {
    await this.sending;
  }

  private async work(): Promise<void> {
    for (let report; (report = this.waiting.shift()); ) {
      try {
        await this.http.ask(...report);
      } catch (error) {
        this.drop(error);
        // Waiting out each of the rest would keep the process from ending for minutes.
        if (String(error).includes("TimeoutError")) this.dropped += this.waiting.splice(0).length;
      }
    }
    this.sending = undefined;
  }

  private drop(error: unknown): void {
    this.dropped++;
    try {
      this.onDrop?.(error);
    } catch {
      // Not even the application's own handler may fail it.
    }
  }
}
