// What goes with a call that an official SDK makes.
import { lineSplitter } from "./http.js";

export interface ContextItem {
  id: string;
  text: string;
  priority?: number;
  required?: boolean;
  format?: "text" | "html";
}

export interface StatusEvent {
  stage: string;
  message: string;
  position?: number;
  headers?: Record<string, string>;
}

const STATUS_PREFIX = ": pacer ";

/** Spread it into a request, to have pacer pack these items and offer only these tools. */
export function context(items: ContextItem[], tools?: string[]): object {
  return { pacer: { context: items, tools } };
}

/**
 * A `fetch` for an SDK, which asks for status events and tells `listener` of each as the stream is
 * read. The SDKs skip comments, so this looks at the bytes on their way there.
 */
export function withStatus(listener: (event: StatusEvent) => void, send = fetch): typeof fetch {
  return async (input, init) => {
    const headers = new Headers(init?.headers ?? (input as Request).headers);
    headers.set("x-pacer-status", "1");
    const response = await send(input, { ...init, headers });
    if (!response.body || !response.headers.get("content-type")?.includes("event-stream")) {
      return response;
    }
    const split = lineSplitter();
    const watcher = new TransformStream<Uint8Array, Uint8Array>({
      transform(piece, onward) {
        for (const line of split(piece)) {
          if (line.startsWith(STATUS_PREFIX)) listener(JSON.parse(line.slice(STATUS_PREFIX.length)));
        }
        onward.enqueue(piece);
      },
    });
    return new Response(response.body.pipeThrough(watcher), response);
  };
}
