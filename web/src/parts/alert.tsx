// An alert in words.
import { type Alert, scopeOf } from "../alerts";
import { brief, exactDuration, formatOf, printable, titled } from "../format";
import { Badge, Name, type Tone } from "./basics";

const TONES = new Map<string, Tone>([
  ["firing", "bad"],
  ["pending", "warn"],
  ["resolved", "good"],
  ["ok", "good"],
]);

export function AlertState({ alert: { state }, prefix }: { alert: Alert; prefix?: string }) {
  const words = prefix ? `${prefix} ${state}` : state === "ok" ? "OK" : titled(state);
  return <Badge tone={TONES.get(state) ?? "plain"}>{words}</Badge>;
}

/** `known` is a label that the reader has already been told. */
export function Scope({ alert, known }: { alert: Alert; known?: string }) {
  const names = new Set(["workflow", "tier", ...Object.keys(alert.labels ?? {})]);
  const parts = [...names].filter((name) => name !== known && scopeOf(alert, name).length);
  if (!parts.length) return known ? null : <span class="faint">all workflows</span>;
  return (
    <span class="badges">
      {parts.map((name) => (
        <span key={name}>
          <span class="faint">{name}</span>{" "}
          {scopeOf(alert, name).map((value, i) => [i > 0 && ", ", <Name of={value} />])}
        </span>
      ))}
    </span>
  );
}

export function Condition({ alert }: { alert: Alert }) {
  const { metric, direction, threshold, window_s } = alert;
  const limit = threshold == null ? "its baseline" : brief(formatOf(metric)(threshold));
  return (
    <>
      <code>{printable(metric)}</code> {direction} {limit}{" "}
      <span class="faint">over {exactDuration(window_s)}</span>
    </>
  );
}
