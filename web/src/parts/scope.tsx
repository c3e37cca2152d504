// The controls for the filters and the time range.
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { moment, zone } from "../format";
import { DEFAULT_SINCE, FILTERS, FIRST_PAGES, go, type Params, place } from "../place";
import { useSetup } from "../setup";
import { Dialog } from "./action";
import { Choice } from "./basics";

const RANGES = ["5m", "15m", "1h", "6h", "24h", "7d", "30d"];

/** For a text field that follows a parameter of the URL, and is left alone while one types. */
export function useField(name: string) {
  const field = useRef<HTMLInputElement>(null);
  const value = place.use()[name] ?? "";
  useLayoutEffect(() => void (field.current && (field.current.value = value)), [value]);
  return field;
}

function TextFilter({ name }: { name: string }) {
  return (
    <input
      ref={useField(name)}
      type="search"
      class={place.use()[name] ? "set" : ""}
      aria-label={`Filter by ${name}`}
      placeholder={`Any ${name}`}
      onChange={(event) => go({ [name]: event.currentTarget.value.trim(), ...FIRST_PAGES })}
    />
  );
}

export function Filters({ names }: { names: string[] }) {
  const params = place.use();
  const { workflows, models, tiers } = useSetup();
  const known: Record<string, string[] | undefined> = {
    workflow: workflows.map(({ name }) => name),
    model: models,
    tier: tiers,
  };
  return names.map((name) => {
    const values = known[name];
    if (!values) return <TextFilter key={name} name={name} />;
    return (
      <Choice
        key={name}
        title={`Filter by ${name}`}
        name={name}
        value={params[name]}
        resets={FIRST_PAGES}
        choices={[["", `Any ${name}`], ...values.map((value): [string, string] => [value, value])]}
      />
    );
  });
}

/** Filters stay set from page to page, so a page says which of them it cannot obey. */
export function Unused({ obeyed }: { obeyed: string[] }) {
  const params = place.use();
  const unused = FILTERS.filter((name) => params[name] && !obeyed.includes(name));
  if (!unused.length) return null;
  return <p class="hint unused">This page is not filtered by {unused.join(" or ")}.</p>;
}

/** As a datetime-local field takes it. */
function localText(ms: number): string {
  return new Date(ms - new Date(ms).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

function startOf({ since, from }: Params): number {
  const [, amount = 1, unit = "h"] = /^(\d+)([smhd])$/.exec(since ?? DEFAULT_SINCE) ?? [];
  const seconds = { s: 1, m: 60, h: 3600, d: 86_400 }[unit] ?? 0;
  return Date.parse(from ?? "") || Date.now() - Number(amount) * seconds * 1000;
}

function Custom({ onClose }: { onClose: () => void }) {
  const [params] = useState(place.get());
  const [shown] = useState<Params>({
    from: localText(startOf(params)),
    to: Date.parse(params.to ?? "") ? localText(Date.parse(params.to ?? "")) : "",
  });
  const apply = async (_: string, form: FormData) => {
    // A time that was not edited stays as it was, to the millisecond.
    const time = (name: string) => {
      const ms = Date.parse(String(form.get(name)));
      const isSame = ms === Date.parse(shown[name] ?? "") && Date.parse(params[name] ?? "");
      return isSame ? params[name] : ms ? new Date(ms).toISOString() : null;
    };
    go({ since: null, ...FIRST_PAGES, from: time("from"), to: time("to") });
    return "";
  };
  const field = (name: string, title: string) => (
    <label>
      {title}
      <input
        name={name}
        type="datetime-local"
        step={1}
        required={name === "from"}
        defaultValue={shown[name] ?? ""}
      />
    </label>
  );
  return (
    <Dialog title={`Custom range, in ${zone()}`} act={apply} onClose={onClose}>
      <div class="fields">
        {field("from", "From")}
        {field("to", "To, or empty for now")}
      </div>
      <p class="actions">
        <button class="primary" value="show">
          Show
        </button>
        <button formNoValidate>Close</button>
      </p>
    </Dialog>
  );
}

export function Range() {
  const { since = DEFAULT_SINCE, from, to } = place.use();
  const [isOpen, setOpen] = useState(false);
  const isCustom = !!(from || to || !RANGES.includes(since ?? ""));
  const custom = from || to ? `${moment(from)} – ${to ? moment(to) : "now"}` : since;
  return (
    <div class="segments" role="group" aria-label="Time range">
      {RANGES.map((range) => (
        <button
          key={range}
          aria-pressed={!isCustom && range === since}
          onClick={() => go({ since: range, from: null, to: null, ...FIRST_PAGES })}
        >
          {range}
        </button>
      ))}
      <button aria-pressed={isCustom} onClick={() => setOpen(true)}>
        {isCustom ? custom : "Custom"}
      </button>
      {isOpen && <Custom onClose={() => setOpen(false)} />}
    </div>
  );
}
