export type HeaderMap = Record<string, string>;

/** `status` is null, and `code` is "unreachable", if no whole answer came. */
export class PacerError extends Error {
  override name = "PacerError";

  constructor(
    readonly status: number | null,
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

export const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

// Some runtimes have no global `crypto`, and these ids only have to differ.
export const newId = (): string =>
  globalThis.crypto?.randomUUID?.() ??
  [Date.now(), Math.random(), Math.random()].map((n) => n.toString(36).replace("0.", "")).join("-");

/** fetch sends each character as one byte, so this spells the values in UTF-8. */
export function identity(names: Record<string, string | undefined>): HeaderMap {
  const headers: HeaderMap = {};
  for (const [name, value] of Object.entries(names)) {
    if (value === undefined) continue;
    headers[`x-pacer-${name}`] = String.fromCharCode(...new TextEncoder().encode(value));
  }
  return headers;
}

/** Gives each whole line of a body that arrives in pieces. */
export function lineSplitter(): (piece: Uint8Array) => string[] {
  const decoder = new TextDecoder();
  let unfinished = "";
  return (piece) => {
    const lines = decoder.decode(piece, { stream: true }).split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    return lines;
  };
}

function unreachable(cause: unknown): never {
  throw new PacerError(null, "unreachable", `no answer from pacer: ${String(cause)}`);
}

/** Requests to pacer's own API. */
export class Http {
  readonly url: string;

  constructor(
    url: string,
    private readonly headers: HeaderMap,
    private readonly timeoutMs: number,
  ) {
    this.url = new URL(url).href.replace(/(\/v1)?\/*$/, "");
  }

  private async open(path: string, headers: HeaderMap, init: RequestInit): Promise<Response> {
    const all = { "content-type": "application/json", ...this.headers, ...headers };
    const response = await fetch(this.url + path, { ...init, headers: all }).catch(unreachable);
    if (response.ok) return response;
    const body = await response.json().catch(() => null);
    const { code = "unknown", message = `pacer answered ${response.status}` } = body?.error ?? {};
    throw new PacerError(response.status, code, message);
  }

  async ask<T>(
    method: string,
    path: string,
    body: string | undefined,
    headers: HeaderMap,
    timeoutMs = this.timeoutMs,
  ): Promise<T> {
    const signal = AbortSignal.timeout(timeoutMs);
    const response = await this.open(path, headers, { method, body, signal });
    return JSON.parse((await response.text().catch(unreachable)) || "null");
  }

  async *lines(path: string, headers: HeaderMap): AsyncGenerator<string> {
    const reader = (await this.open(path, headers, {})).body!.getReader();
    const split = lineSplitter();
    try {
      for (;;) {
        const { done, value } = await reader.read().catch(unreachable);
        if (done) return;
        yield* split(value);
      }
    } finally {
      await reader.cancel().catch(() => {});
    }
  }
}
