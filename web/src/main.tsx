import "uplot/dist/uPlot.min.css";
import "./style/page.css";
import "./style/parts.css";
import "./style/figures.css";

import { type ComponentChildren, render } from "preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";

import { accessKey, reachable, refusal, useData } from "./api";
import type { Setup } from "./data";
import { Alerts } from "./pages/alerts";
import { Calls } from "./pages/calls";
import { Capacity } from "./pages/capacity";
import { Features } from "./pages/features";
import { Findings } from "./pages/findings";
import { Jobs } from "./pages/jobs";
import { Models } from "./pages/models";
import { Overview } from "./pages/overview";
import { TENANT_FILTERS, Tenants } from "./pages/tenants";
import { Await, Empty, Link, type Parent, Problem } from "./parts/basics";
import { Filters, Range } from "./parts/scope";
import { Unlock } from "./parts/unlock";
import { FILTERS, go, place } from "./place";
import { SetupContext } from "./setup";
import { switchTheme, useTheme } from "./theme";

interface Page {
  title: string;
  about: string;
  Body: () => ComponentChildren;
  /** Without this it shows the present, and has no time range. */
  filters?: string[];
}

const PAGES = new Map<string, Page>([
  ["", { title: "Overview", about: "", Body: Overview, filters: FILTERS }],
  [
    "features",
    { title: "Features", about: "each run as a whole", Body: Features, filters: FILTERS },
  ],
  ["models", { title: "Models", about: "each call by itself", Body: Models, filters: FILTERS }],
  ["capacity", { title: "Capacity", about: "queues and engines", Body: Capacity, filters: [] }],
  [
    "tenants",
    { title: "Tenants", about: "and their tiers", Body: Tenants, filters: TENANT_FILTERS },
  ],
  ["calls", { title: "Calls", about: "", Body: Calls, filters: FILTERS }],
  [
    "findings",
    { title: "Findings", about: "why it is slow", Body: Findings, filters: ["workflow"] },
  ],
  ["alerts", { title: "Alerts", about: "", Body: Alerts }],
  ["jobs", { title: "Jobs", about: "", Body: Jobs }],
]);

function forgetKey() {
  accessKey.set("");
  refusal.set(401);
}

function Bar({ locked }: { locked: boolean }) {
  const { page = "", live } = place.use();
  const [theme, key, isReachable] = [useTheme(), accessKey.use(), reachable.use()];
  const isLive = live !== "off";
  return (
    <header class="bar">
      <Link to={{ page: "" }} class="brand">
        <svg viewBox="0 0 16 16" aria-hidden>
          <path d="M1 4h7M1 8h10M1 12h5" />
          <path d="M14 1v14" />
        </svg>
        pacer
      </Link>
      {!locked && (
        <nav aria-label="Pages">
          {[...PAGES].map(([name, { title }]) => (
            <Link key={name} to={{ page: name }} current={name === page}>
              {title}
            </Link>
          ))}
        </nav>
      )}
      <span class="tools">
        {!locked && (
          <button
            class="quiet"
            title={isLive ? "Pause" : "Resume"}
            onClick={() => go({ live: isLive ? "off" : null })}
          >
            <span class={`badge ${!isReachable ? "bad" : isLive ? "good" : "plain"}`}>
              {!isLive ? "Paused" : isReachable ? "Live" : "Offline"}
            </span>
          </button>
        )}
        <button class="quiet" onClick={switchTheme}>
          {theme === "dark" ? "Light" : "Dark"}
        </button>
        {key && !locked && (
          <button class="quiet" onClick={forgetKey}>
            Forget key
          </button>
        )}
      </span>
    </header>
  );
}

function Guard({ children }: Parent) {
  const [error] = useErrorBoundary((cause) => console.error(cause));
  return error ? <Problem>This page could not be drawn: {String(error)}</Problem> : children;
}

function Content() {
  const { page: name, id, run } = place.use();
  const page = PAGES.get(name ?? "");
  const setup = useData<Setup>("workflows");
  const isReachable = reachable.use();
  useEffect(() => void (document.title = `${page?.title ?? "Not found"} · pacer`), [page]);
  if (!page)
    return (
      <Empty title="There is no such page">
        <Link to={{ page: "" }}>Go to the overview</Link>
      </Empty>
    );
  return (
    <>
      <div class="heading">
        <h1>
          {page.title} <small>{page.about}</small>
        </h1>
        {page.filters && !id && !run && (
          <SetupContext.Provider value={setup.data ?? { workflows: [], models: [], tiers: [] }}>
            <div class="filters">
              <Filters names={page.filters} />
            </div>
            <Range />
          </SetupContext.Provider>
        )}
      </div>
      {!isReachable && setup.data && (
        <Problem retry>pacer does not answer. These are the last figures that it gave.</Problem>
      )}
      <Await for={setup}>
        {(data) => (
          <SetupContext.Provider value={data}>
            <Guard key={name}>
              <page.Body />
            </Guard>
          </SetupContext.Provider>
        )}
      </Await>
    </>
  );
}

function App() {
  const status = refusal.use();
  const main = useRef<HTMLElement>(null);
  const { page, id, run } = place.use();
  // A link that leads to another view is gone with its own, and would leave the keyboard nowhere.
  const isFirst = useRef(true);
  useEffect(() => {
    if (!isFirst.current && document.activeElement === document.body) main.current?.focus();
    isFirst.current = false;
  }, [page, id, run]);
  return (
    <>
      <button class="skip" onClick={() => main.current?.focus()}>
        Skip to the content
      </button>
      <Bar locked={status !== 0} />
      <main ref={main} tabIndex={-1}>
        {status ? <Unlock status={status} /> : <Content />}
      </main>
    </>
  );
}

render(<App />, document.getElementById("app") ?? document.body);
