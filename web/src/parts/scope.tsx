// The controls for the filters and the time range.
import { useRef } from "preact/hooks";

import { moment } from "../format";
import { DEFAULT_SINCE, go, place } from "../place";
import { useSetup } from "../setup";
import { Choice } from "./basics";

const RANGES = ["5m", "15m", "1h", "6h", "24h", "7d", "30d"];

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
    if (!values)
      return (
        <input
          key={`${name} ${params[name]}`}
          type="search"
          class={params[name] ? "set" : ""}
          aria-label={`Filter by ${name}`}
          placeholder={`Any ${name}`}
          defaultValue={params[name] ?? ""}
          onChange={(event) => go({ [name]: event.currentTarget.value.trim(), before: null })}
        />
      );
    return (
      <Choice
        key={name}
        title={`Filter by ${name}`}
        name={name}
        value={params[name]}
        resets={{ before: null }}
        choices={[["", `Any ${name}`], ...values.map((value): [string, string] => [value, value])]}
      />
    );
  });
}

/** As a datetime-local field takes it. */
function localText(time: string | null | undefined, otherwise: number): string {
  const at = new Date(Date.parse(time ?? "") || otherwise);
  return new Date(at.getTime() - at.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

export function Range() {
  const { since = DEFAULT_SINCE, from, to } = place.use();
  const dialog = useRef<HTMLDialogElement>(null);
  const isCustom = !!(from || to || !RANGES.includes(since ?? ""));
  const apply = (event: SubmitEvent) => {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    const time = (name: string) => new Date(String(form.get(name))).toISOString();
    go({ since: null, before: null, from: time("from"), to: time("to") });
    dialog.current?.close();
  };
  const custom = from || to ? `${moment(from)} – ${to ? moment(to) : "now"}` : since;
  return (
    <div class="segments" role="group" aria-label="Time range">
      {RANGES.map((range) => (
        <button
          key={range}
          aria-pressed={!isCustom && range === since}
          onClick={() => go({ since: range, from: null, to: null, before: null })}
        >
          {range}
        </button>
      ))}
      <button aria-pressed={isCustom} onClick={() => dialog.current?.showModal()}>
        {isCustom ? custom : "Custom"}
      </button>
      <dialog ref={dialog} aria-label="Custom range">
        <form class="form" onSubmit={apply} key={`${from} ${to}`}>
          <h2>Custom range</h2>
          <label>
            From
            <input
              name="from"
              type="datetime-local"
              required
              defaultValue={localText(from, Date.now() - 3_600_000)}
            />
          </label>
          <label>
            To
            <input
              name="to"
              type="datetime-local"
              required
              defaultValue={localText(to, Date.now() + 60_000)}
            />
          </label>
          <p class="actions">
            <button class="primary">Show</button>
            <button type="button" onClick={() => dialog.current?.close()}>
              Close
            </button>
          </p>
        </form>
      </dialog>
    </div>
  );
}
