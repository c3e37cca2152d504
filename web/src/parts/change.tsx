// The dialog in which something is changed, and what the pages that use it share.
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { accessKey, asFailure, Failure } from "../api";
import { Dialog, type Told } from "./action";
import type { Parent } from "./basics";
import { KeyField } from "./unlock";

export interface Closable {
  onClose: () => void;
}

export const nothingDone = (why: string): Told => ({ text: why, tone: "warn" });
export const textOf = (form: FormData, name: string) => String(form.get(name) ?? "").trim();

export type OpenDialog = (draw: (props: Closable) => ComponentChildren) => void;

/** Gives the dialog that is open, and a way to open one. */
export function useDialog() {
  const [draw, setDraw] = useState<((props: Closable) => ComponentChildren) | null>(null);
  const open: OpenDialog = (next) => setDraw(() => next);
  return [draw?.({ onClose: () => setDraw(null) }), open] as const;
}

/** An admin need not have `manage`. That key stays in memory, for as long as the admin's does. */
let manager = { of: "", key: "" };

interface Props extends Parent, Closable {
  title: string;
  /** On its buttons. */
  verb: string;
  keep?: string;
  danger?: boolean;
  /** It takes a key with `manage`. */
  managed?: boolean;
  act: (form: FormData, key: string) => Promise<Told | null>;
}

export function Change(props: Props) {
  const [needsKey, setNeedsKey] = useState(false);
  // After the dialog has opened. Where there is something to keep, Enter alone keeps it.
  const closer = useRef<HTMLButtonElement>(null);
  useLayoutEffect(() => void (props.keep && closer.current?.focus()), []);
  const act = async (_: string, form: FormData) => {
    const own = accessKey.get();
    if (!props.managed) return props.act(form, own);
    const key = textOf(form, "key") || (manager.of === own && manager.key) || own;
    try {
      const told = await props.act(form, key);
      manager = { of: own, key };
      return told;
    } catch (error) {
      const { status, message } = asFailure(error);
      if (status !== 401 && status !== 403) throw error;
      setNeedsKey(!!own);
      throw new Failure(status, `Nothing was changed. ${message}`);
    }
  };
  // The action comes first, so that Enter in a field means it.
  return (
    <Dialog title={props.title} act={act} onClose={props.onClose}>
      {props.children}
      {needsKey && <KeyField>A key with manage: true</KeyField>}
      <p class="actions">
        <button class={props.danger ? "danger" : "primary"} value="act">
          {props.verb}
        </button>
        <button formNoValidate ref={closer}>
          {props.keep ?? "Close"}
        </button>
      </p>
    </Dialog>
  );
}
