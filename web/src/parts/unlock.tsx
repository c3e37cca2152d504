import { useLayoutEffect, useRef } from "preact/hooks";

import { accessKey, refusal } from "../api";
import type { Parent } from "./basics";

/** Only what a header can carry. */
const KEY_PATTERN = "\\s*[!-~]+\\s*";

export function KeyField({ children }: Parent) {
  const field = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => field.current?.focus(), []);
  return (
    <label>
      {children}
      <input
        name="key"
        type="password"
        required
        pattern={KEY_PATTERN}
        autoComplete="off"
        ref={field}
      />
    </label>
  );
}

export function Unlock({ status }: { status: number }) {
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    accessKey.set(String(new FormData(event.target as HTMLFormElement).get("key")).trim());
    refusal.set(0);
  };
  return (
    <form class="card form unlock" onSubmit={submit}>
      <h1>This gateway needs a key</h1>
      <p class="faint">
        Give one that has <code>admin: true</code>. It stays in this tab, until the tab is closed.
      </p>
      <KeyField>Admin key</KeyField>
      {accessKey.get() && (
        <p class="bad" role="alert">
          {status === 403 ? "That key is not an admin's." : "That key is not known."}
        </p>
      )}
      <button class="primary">Open the dashboard</button>
    </form>
  );
}
