// How old the figures on the page are, and whether pacer is late with new ones.
import { useEffect, useState } from "preact/hooks";

/** One question that the page keeps asking. Times are in ms since 1970. */
export interface Poll {
  answeredAt?: number;
  /** When the request that is under way becomes late. */
  dueAt?: number;
  /** Its last request got no answer at all. */
  isLost?: boolean;
}

export const polls = new Set<Poll>();

export interface Freshness {
  /** When the oldest figure on the page was given. */
  givenAt: number | null;
  ageMs: number;
  isLate: boolean;
}

export function freshness(): Freshness {
  const now = Date.now();
  const answered = [...polls].filter((poll) => poll.answeredAt);
  const givenAt = Math.min(...answered.map((poll) => poll.answeredAt ?? now));
  if (!answered.length) return { givenAt: null, ageMs: 0, isLate: false };
  const isLate = answered.some(({ dueAt, isLost }) => isLost || (dueAt ?? now) < now);
  return { givenAt, ageMs: now - givenAt, isLate };
}

export function useFreshness(): Freshness {
  const [, redraw] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => redraw(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return freshness();
}
