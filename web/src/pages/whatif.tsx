// Replays the range's calls under a change. The URL holds the change, so it can be passed on.
import { useEffect, useState } from "preact/hooks";

import { asFailure, Failure, type Loaded, request } from "../api";
import { printable } from "../format";
import { Card, Problem } from "../parts/basics";
import { textOf } from "../parts/change";
import { go, type Params, pick, place, queryOf, useScope } from "../place";
import { useSetup } from "../setup";
import { type Prediction, Predicted } from "./predicted";

const FIELDS = ["change", "replicas", "traffic", "outage"];

function replicasOf(text: string): Record<string, number> {
  const pairs = text.split(",").filter((pair) => pair.trim());
  return Object.fromEntries(
    pairs.map((pair) => {
      const [, name, number] = /^\s*(.+?)\s*=\s*(\d+)\s*$/.exec(pair) ?? [];
      if (name) return [name, Number(number)];
      throw new Failure(400, "Write replicas as an upstream's name, = and a number: gpus=3.");
    }),
  );
}

async function replay(change: Params, period: Params, signal: AbortSignal): Promise<Prediction> {
  const body = JSON.stringify({
    config: change.change,
    replicas: replicasOf(change.replicas ?? ""),
    traffic: Number(change.traffic || 1) || 0,
    outages: change.outage ? [change.outage] : [],
  });
  return (await request(`whatif${queryOf(period)}`, { method: "POST", body, signal })).json();
}

/** A replay is too much work to repeat by itself. `turn` counts the presses that ask for one. */
function useReplay(change: Params, turn: number): Loaded<Prediction> {
  const period = useScope([]);
  const isAsked = turn > 0 || FIELDS.some((name) => change[name]);
  const question = isAsked ? `${turn}${queryOf({ ...change, ...period })}` : null;
  const [state, setState] = useState<Omit<Loaded<Prediction>, "busy"> & { question?: string }>({});
  useEffect(() => {
    if (!question) return;
    const controller = new AbortController();
    const { signal } = controller;
    void replay(change, period, signal)
      .then(
        (data) => ({ data }),
        (error) => ({ failure: asFailure(error) }),
      )
      .then((answer) => signal.aborted || setState({ question, ...answer }));
    return () => controller.abort();
  }, [question]);
  return state.question === question ? { ...state, busy: false } : { busy: isAsked };
}

function Form({ change, onSubmit }: { change: Params; onSubmit: (change: Params) => void }) {
  const { models, workflows } = useSetup();
  const workflow = place.use().workflow ?? workflows.find((each) => each.models.length)?.name;
  const [isEdited, setEdited] = useState(false);
  // The fields follow the URL, as after Back, and keep the focus.
  const [form, setForm] = useState<HTMLFormElement | null>(null);
  useEffect(() => {
    for (const name of FIELDS) {
      const field = form?.elements.namedItem(name) as HTMLInputElement | null;
      if (field) field.value = change[name] ?? "";
    }
    setEdited(false);
  }, [form, queryOf(change)]);
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    const given = new FormData(event.target as HTMLFormElement);
    const others = Object.fromEntries(FIELDS.map((name) => [name, textOf(given, name)]));
    onSubmit({ ...others, change: String(given.get("change")).trimEnd() });
    setEdited(false);
  };
  return (
    <form class="form" ref={setForm} onSubmit={submit} onInput={() => setEdited(true)}>
      <label>
        <span>
          Configuration <small>YAML to merge into the one in force; null removes a key</small>
        </span>
        <textarea
          name="change"
          class="code"
          rows={Math.min(Math.max((change.change ?? "").split("\n").length + 1, 4), 16)}
          spellcheck={false}
          autoCapitalize="off"
          placeholder={`workflows:\n  ${printable(workflow ?? "chat")}:\n    max_output_tokens: 200`}
        />
      </label>
      <div class="fields">
        <label>
          Traffic, as a factor
          <input name="traffic" type="number" min="0.01" max="100" step="any" placeholder="1" />
        </label>
        <label>
          Replicas
          <input name="replicas" placeholder="as they are; or gpus=3" autoCapitalize="off" />
        </label>
        <label>
          A model that is down
          <select name="outage">
            {["", ...models].map((model) => (
              <option key={model} value={model}>
                {printable(model) || "None"}
              </option>
            ))}
          </select>
        </label>
      </div>
      <p class="line">
        <button class="primary">Replay</button>
        <span class="faint">
          {isEdited
            ? "This edit has not been replayed yet."
            : "A replay sends nothing, and leaves the configuration as it is."}
        </span>
      </p>
    </form>
  );
}

export function WhatIf() {
  const change = pick(place.use(), FIELDS);
  const [turn, setTurn] = useState(0);
  const { data, failure, busy } = useReplay(change, turn);
  const submit = (edited: Params) => {
    const isSame = FIELDS.every((name) => edited[name] === (change[name] ?? ""));
    if (!isSame) go(edited);
    if (isSame || !FIELDS.some((name) => edited[name])) setTurn(turn + 1);
  };
  return (
    <div class="stack">
      <Card title="The change">
        <Form change={change} onSubmit={submit} />
      </Card>
      <div class="stack" aria-busy={busy}>
        {busy && <p class="loading">Replaying…</p>}
        {failure && <Problem>{printable(failure.message)}</Problem>}
        {data && <Predicted of={data} />}
      </div>
    </div>
  );
}
