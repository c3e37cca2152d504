// The navigation, and how fresh the figures are. On a narrow screen it is a bar with a menu.
import { useState } from "preact/hooks";

import { accessKey, forgetKey } from "../api";
import { useFreshness } from "../freshness";
import { moment } from "../format";
import type { Page } from "../pages";
import { go, place } from "../place";
import { switchTheme, useTheme } from "../theme";
import { Badge, Link } from "./basics";

/** Figures up to this old count as live. */
const LIVE_MS = 10_000;

function age(ms: number): string {
  const [size, unit] =
    ms < 120_000 ? [1000, "s"] : ms < 7_200_000 ? [60_000, "m"] : [3_600_000, "h"];
  return `${Math.floor(ms / size)}${unit} old`;
}

function Liveness() {
  const isPaused = place.use().live === "off";
  const { ageMs, isLate } = useFreshness();
  const isLive = !isPaused && !isLate && ageMs <= LIVE_MS;
  return (
    <button
      class="quiet live"
      title={isPaused ? "Resume" : "Pause"}
      onClick={() => go({ live: isPaused ? null : "off" })}
    >
      <Badge tone={isLate ? "bad" : isLive ? "good" : "plain"}>
        {isLive ? "Live" : isPaused ? `Paused, ${age(ageMs)}` : age(ageMs)}
      </Badge>
    </button>
  );
}

export function Lateness() {
  const { givenAt, isLate } = useFreshness();
  if (!isLate) return null;
  return (
    <p class="notice late" role="status" aria-label="Connection">
      pacer does not answer. These figures are from {moment(givenAt)}.
    </p>
  );
}

function Section({ title, pages }: { title: string; pages: Page[] }) {
  const current = place.use().page ?? "";
  if (!pages.length) return null;
  return (
    <div>
      <h2>{title}</h2>
      {pages.map(({ name, title }) => (
        <Link key={name} to={{ page: name }} current={name === current}>
          {title}
        </Link>
      ))}
    </div>
  );
}

/** Without sections, pacer is waiting for a key. */
export function Side({ sections }: { sections?: Record<string, Page[]> }) {
  const [theme, key] = [useTheme(), accessKey.use()];
  const [isOpen, setOpen] = useState(false);
  return (
    <header class="side">
      <Link to={{ page: "" }} class="brand">
        <svg viewBox="0 0 16 16" aria-hidden>
          <path d="M1 4h7M1 8h10M1 12h5" />
          <path d="M14 1v14" />
        </svg>
        pacer
      </Link>
      {sections && <Liveness />}
      <button class="menu" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        Menu
      </button>
      <nav aria-label="Pages" onClick={() => setOpen(false)}>
        {Object.entries(sections ?? {}).map(([title, pages]) => (
          <Section key={title} title={title} pages={pages} />
        ))}
        <footer>
          <button class="quiet" onClick={switchTheme}>
            {theme === "dark" ? "Light" : "Dark"}
          </button>
          {key && sections && (
            <button class="quiet" onClick={forgetKey}>
              Forget key
            </button>
          )}
        </footer>
      </nav>
    </header>
  );
}
