import type { Distribution } from "../data";
import { brief, duration, plural, share } from "../format";
import { Figure } from "./basics";
import { percent } from "./budget";

const LABELS_MAX = 6;

/** Bins are of equal width on a logarithmic axis. Heights are roots, so that the tail shows. */
export function Histogram({ of }: { of: Distribution }) {
  const tallest = Math.max(...of.bins.map((bin) => bin.count));
  const every = Math.ceil(of.bins.length / LABELS_MAX);
  const shade = (from: number) =>
    from > (of.p99 ?? 0) ? "data-strong" : from > (of.p95 ?? 0) ? "data" : "data-soft";
  return (
    <div class="chart">
      <div class="histogram" role="img" aria-label={`Distribution of ${plural(of.n, "value")}`}>
        {of.bins.map(({ from, to, count: n }, i) => (
          <span key={from} title={`${duration(from)} to ${duration(to)}: ${share(n / of.n)}`}>
            {n > 0 && (
              <i
                style={{
                  height: percent(Math.sqrt(n / tallest)),
                  background: `var(--${shade(from)})`,
                }}
              />
            )}
            {i % every === 0 && <small>{brief(duration(from))}</small>}
          </span>
        ))}
      </div>
      <ul class="key">
        {(["p50", "p95", "p99"] as const).map((rank) => (
          <li key={rank}>
            {rank}{" "}
            <b>
              <Figure row={{ icl_ms: of }} column={`icl_ms.${rank}`} />
            </b>
          </li>
        ))}
        <li class="when">{plural(of.n, "gap")}, square-root heights</li>
      </ul>
    </div>
  );
}
