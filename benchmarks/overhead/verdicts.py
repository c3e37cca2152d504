"""The targets, and the table that holds the samples against them."""

from dataclasses import dataclass
from statistics import median

# By figure, then by proxy: one sample a round.
Samples = dict[str, dict[str, list[float]]]

# Below this, a proxy passed on several events at once, which is cheaper than the work to measure.
READS_PER_CHUNK_MIN = 0.95
READS_OF = {
    "cpu_chunk_us": "reads_per_chunk",
    "cpu_chunk_from_messages_us": "reads_per_translated_chunk",
    "cpu_chunk_from_chat_us": "reads_per_translated_chunk",
}


@dataclass(frozen=True)
class Figure:
    label: str
    times_nginx: float | None = None
    at_most: float | None = None
    under: float | None = None

    def judge(self, pacer: float, nginx: float) -> tuple[str, bool] | None:
        if self.times_nginx:
            return f"<= {self.times_nginx:g}x", pacer <= self.times_nginx * nginx
        if self.at_most:
            return f"<= {self.at_most:g}", pacer <= self.at_most
        if self.under:
            return f"< {self.under:g}", pacer < self.under
        return None


FIGURES = {
    "cpu_1kb_us": Figure("CPU per 1 KB request (µs)", times_nginx=1.1),
    "cpu_hit_us": Figure("CPU per 1 KB cache hit (µs)"),
    "hit_percent": Figure("A hit, in % of a request", under=100),
    "cpu_100kb_us": Figure("CPU per 100 KB request (µs)", times_nginx=1.2),
    "cpu_counted_us": Figure("100 KB, counted exactly (µs)"),
    "cpu_chunk_us": Figure("CPU per streamed chunk (µs)", times_nginx=1.0),
    "reads_per_chunk": Figure("Client reads per chunk"),
    "cpu_100kb_to_messages_us": Figure("100 KB, chat to Messages", times_nginx=3),
    "cpu_100kb_to_chat_us": Figure("100 KB, Responses to chat", times_nginx=3),
    "cpu_chunk_from_messages_us": Figure("Chunk, Messages to chat", times_nginx=1.5),
    "cpu_chunk_from_chat_us": Figure("Chunk, chat to Responses", times_nginx=1.5),
    "reads_per_translated_chunk": Figure("Reads per translated chunk"),
    "cpu_tls_1kb_us": Figure("1 KB, TLS upstream (µs)"),
    "cpu_tls_chunk_us": Figure("Chunk, TLS upstream (µs)"),
    "cpu_two_workers_us": Figure("1 KB, two workers (µs)"),
    "added_p50_us": Figure("Added latency, p50 (µs)"),
    "added_p99_us": Figure("Added latency, p99 (µs)"),
    "stream_kb": Figure("Memory per open stream (KB)", at_most=6),
    "long_stream_kb": Figure("With a 100 KB prompt (KB)", at_most=12),
    "idle_mb": Figure("Idle memory (MB)", under=20),
}


@dataclass
class Row:
    figure: str
    medians: dict[str, float]
    samples: dict[str, list[float]]
    ratio_to_nginx: float | None
    target: str | None = None
    verdict: str | None = None


def judge(samples: Samples) -> list[Row]:
    rows = []
    for name in filter(samples.__contains__, FIGURES):
        medians = {proxy: median(values) for proxy, values in samples[name].items()}
        pacer, nginx = medians["pacer"], medians.get("nginx", 0)
        row = Row(name, medians, samples[name], pacer / nginx if nginx > 0 else None)
        if judged := FIGURES[name].judge(pacer, nginx):
            row.target, row.verdict = judged[0], "met" if judged[1] else "missed"
        reads = samples.get(READS_OF.get(name, ""), {}).values()
        if any(median(values) < READS_PER_CHUNK_MIN for values in reads):
            row.verdict = "invalid"
        rows.append(row)
    return rows


def all_met(rows: list[Row]) -> bool:
    return all(row.verdict in (None, "met") for row in rows)


def table(rows: list[Row]) -> str:
    def line(label: str, numbers: list[str], target: str, verdict: str) -> str:
        return f"{label:28}{''.join(f'{n:>13}' for n in numbers)}  {target:10}{verdict}".rstrip()

    proxies = list(dict.fromkeys(proxy for row in rows for proxy in row.medians))
    lines = [line("", [*proxies, "to nginx"], "target", "verdict")]
    for row in rows:
        digits = 2 if row.figure in READS_OF.values() else 1
        numbers = [
            f"{row.medians[each]:.{digits}f}" if each in row.medians else "-" for each in proxies
        ]
        numbers.append("-" if row.ratio_to_nginx is None else f"{row.ratio_to_nginx:.2f}x")
        lines.append(line(FIGURES[row.figure].label, numbers, row.target or "", row.verdict or ""))
    if any(row.verdict == "invalid" for row in rows):
        lines.append("\nA proxy sent several chunks at a time. Is the machine busy?")
    return "\n".join(lines)
