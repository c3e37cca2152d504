import "uplot/dist/uPlot.min.css";
import "./style/layout.css";
import "./style/controls.css";
import "./style/parts.css";
import "./style/tables.css";
import "./style/figures.css";
import "./style/pages.css";

import { render } from "preact";
import { useEffect, useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";

import { refusal, useData } from "./api";
import type { Setup } from "./data";
import { pageNamed, SECTIONS } from "./pages";
import { News } from "./parts/action";
import { Await, Empty, Link, type Parent, Problem } from "./parts/basics";
import { Filters, Range, Unused } from "./parts/scope";
import { Lateness, Side } from "./parts/side";
import { Unlock } from "./parts/unlock";
import { place, returnToBookmark } from "./place";
import { SetupContext } from "./setup";

function Guard({ children }: Parent) {
  const [error] = useErrorBoundary((cause) => console.error(cause));
  return error ? <Problem>This page could not be drawn: {String(error)}</Problem> : children;
}

function Content() {
  const { page: name, id, run } = place.use();
  const page = pageNamed(name ?? "");
  const setup = useData<Setup>("workflows");
  useEffect(() => void (document.title = `${page?.title ?? "Not found"} · pacer`), [page]);
  if (!page)
    return (
      <Empty title="There is no such page">
        <Link to={{ page: "" }}>Go to the overview</Link>
      </Empty>
    );
  return (
    <SetupContext.Provider value={setup.data ?? { workflows: [], models: [], tiers: [] }}>
      <div class="heading">
        <h1>
          {page.title} <small>{page.about}</small>
        </h1>
        {page.filters && !id && !run && (
          <>
            <div class="filters">
              <Filters names={page.filters} />
            </div>
            {!page.isTimeless && <Range />}
          </>
        )}
      </div>
      {page.filters && !id && !run && <Unused obeyed={page.filters} />}
      <Lateness />
      <Await for={setup}>
        {() => (
          <Guard key={name}>
            <page.Body />
          </Guard>
        )}
      </Await>
    </SetupContext.Provider>
  );
}

function App() {
  const status = refusal.use();
  const main = useRef<HTMLElement>(null);
  const params = place.use();
  // A link that leads to another view is gone with its own, and would leave the keyboard nowhere.
  const first = useRef(params);
  useLayoutEffect(() => {
    returnToBookmark();
    if (params !== first.current && document.activeElement === document.body)
      main.current?.focus({ preventScroll: true });
  }, [params]);
  return (
    <>
      <button class="skip" onClick={() => main.current?.focus()}>
        Skip to the content
      </button>
      <Side sections={status ? undefined : SECTIONS} />
      <main ref={main} tabIndex={-1}>
        {status ? <Unlock status={status} /> : <Content />}
      </main>
      <News />
    </>
  );
}

render(<App />, document.getElementById("app") ?? document.body);
