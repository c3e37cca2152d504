import { useEffect, useState } from "preact/hooks";

/** A value that the whole page shares. A component that calls `use` is redrawn when it changes. */
export function shared<T>(value: T) {
  const listeners = new Set<(value: T) => void>();
  return {
    get: () => value,
    set(next: T) {
      value = next;
      listeners.forEach((listener) => listener(next));
    },
    use(): T {
      const [, listener] = useState(value);
      useEffect(() => {
        listeners.add(listener);
        listener(value);
        return () => void listeners.delete(listener);
      }, []);
      return value;
    },
  };
}

/** Browsers refuse storage in some private modes. The page then forgets, and still works. */
export function remembered(area: "localStorage" | "sessionStorage", name: string) {
  const attempt = <T>(action: () => T) => {
    try {
      return action();
    } catch {
      return null;
    }
  };
  const value = shared(attempt(() => window[area].getItem(name)) ?? "");
  return {
    ...value,
    set(next: string) {
      attempt(() => (next ? window[area].setItem(name, next) : window[area].removeItem(name)));
      value.set(next);
    },
  };
}
