"""The measurements. Each takes one run of one proxy, freshly started before a fresh origin."""

import time
from collections.abc import Callable
from typing import Any

from benchmarks.common import bodies
from benchmarks.common.proxies import OPEN_STREAMS, CachingPacer, CountingPacer, Pacer, Proxy
from benchmarks.common.rig import CONNECTIONS, IDLE_CALLS, KB, Figures, Rig, rigged

from . import translated
from .gateways import Gateway

SETTLE_S = 0.7  # longer than pacer waits between two commits
COUNTED_CALLS = 1000


class Trial:
    """One proxy's part in one round. It begins with an idle run, the baseline of CPU figures."""

    def __init__(self, kind: type[Proxy], quick: bool) -> None:
        self.kind = kind
        self.is_baseline = issubclass(kind, Pacer) and kind is not Pacer  # it may not translate
        self.divisor = 4 if quick else 1
        self.events = 100 if quick else 200  # of a stream
        with rigged(kind, bodies.request(KB), bodies.whole_reply()) as rig:
            rig.load(IDLE_CALLS)
            time.sleep(SETTLE_S)
            self.idle_bytes = rig.proxy.resident_bytes()
        self.idle_cpu_s = rig.cpu_s

    def cpu_us(self, rig: Rig, count: int) -> float:
        return (rig.cpu_s - self.idle_cpu_s) * 1e6 / count

    def cpu_per_request(
        self, size: int, requests: int, kind: type[Proxy] | None = None, **setup: Any
    ) -> float:
        request, reply = bodies.request(size), bodies.whole_reply()
        return self.cpu_per_call(kind or self.kind, request, reply, requests, **setup)

    def cpu_per_call(
        self, kind: type[Proxy], request: bytes, reply: bytes, requests: int, **setup: Any
    ) -> float:
        requests //= self.divisor
        with rigged(kind, request, reply, **setup) as rig:
            # Alone, so that the origin saves one body and no part of another.
            rig.load(IDLE_CALLS)
            rig.load(requests, connections=CONNECTIONS)
        return self.cpu_us(rig, requests)

    def cpu_per_chunk(
        self, kind: type[Proxy], request: bytes, events: list[bytes], tls: bool = False
    ) -> tuple[float, float]:
        """Also returns the client's reads per chunk."""
        streams = 200
        with rigged(kind, request, b"".join(events), tls=tls, gap_ms=30 if tls else 15) as rig:
            # Streams start a millisecond apart, so that their events do not come in step.
            reads = rig.load(streams, connections=streams, spacing_us=1000)["body_reads"]
        chunks = streams * len(events)
        return self.cpu_us(rig, chunks), reads / chunks

    def small(self) -> Figures:
        return {"cpu_1kb_us": self.cpu_per_request(KB, 40_000)}

    def hit(self) -> Figures:
        if self.kind is not Pacer:
            return {}
        proxied, hit = (self.cpu_per_request(KB, 40_000, kind) for kind in (Pacer, CachingPacer))
        return {"cpu_hit_us": hit, "hit_percent": 100 * hit / proxied}

    def large(self) -> Figures:
        return {"cpu_100kb_us": self.cpu_per_request(100 * KB, 10_000)}

    def counted(self) -> Figures:
        if self.kind is not Pacer:
            return {}
        with rigged(CountingPacer, bodies.request(100 * KB), bodies.whole_reply()) as rig:
            rig.load(IDLE_CALLS)  # which loads the tokenizer
            before = rig.proxy.cpu_so_far()
            rig.load(COUNTED_CALLS, connections=CONNECTIONS)
            return {"cpu_counted_us": (rig.proxy.cpu_so_far() - before) * 1e6 / COUNTED_CALLS}

    def chunk(self, tls: bool = False) -> Figures:
        request, events = bodies.request(KB, stream=True), bodies.stream_reply(self.events)
        cpu_us, reads = self.cpu_per_chunk(self.kind, request, events, tls)
        return (
            {"cpu_tls_chunk_us": cpu_us}
            if tls
            else {"cpu_chunk_us": cpu_us, "reads_per_chunk": reads}
        )

    def translating(self, kind: type[Proxy]) -> type[Proxy]:
        """The other proxies relay the same bytes."""
        return kind if self.kind is Pacer else self.kind

    def translated_large(self) -> Figures:
        if self.is_baseline:
            return {}
        size, requests = 100 * KB, 10_000
        to_messages = self.translating(translated.ChatOnMessages), bodies.request(size)
        to_chat = self.translating(translated.ResponsesOnChat), translated.responses_request(size)
        return {
            "cpu_100kb_to_messages_us": self.cpu_per_call(
                *to_messages, translated.messages_reply(), requests
            ),
            "cpu_100kb_to_chat_us": self.cpu_per_call(*to_chat, bodies.whole_reply(), requests),
        }

    def translated_chunk(self) -> Figures:
        if self.is_baseline:
            return {}
        from_messages, reads = self.cpu_per_chunk(
            self.translating(translated.ChatOnMessages),
            bodies.request(KB, stream=True),
            translated.messages_stream(self.events),
        )
        from_chat, more_reads = self.cpu_per_chunk(
            self.translating(translated.ResponsesOnChat),
            translated.responses_request(KB, stream=True),
            bodies.stream_reply(self.events),
        )
        return {
            "cpu_chunk_from_messages_us": from_messages,
            "cpu_chunk_from_chat_us": from_chat,
            "reads_per_translated_chunk": min(reads, more_reads),
        }

    def tls(self) -> Figures:
        return {"cpu_tls_1kb_us": self.cpu_per_request(KB, 20_000, tls=True)} | self.chunk(tls=True)

    def two_workers(self) -> Figures:
        return {"cpu_two_workers_us": self.cpu_per_request(KB, 40_000, workers=2)}

    def latency(self) -> Figures:
        requests = 5000 // self.divisor
        with rigged(self.kind, bodies.request(KB), bodies.whole_reply()) as rig:
            through, direct = rig.load(requests), rig.load_direct(requests)
        return {f"added_{rank}": through[rank] - direct[rank] for rank in ("p50_us", "p99_us")}

    def streams(self) -> Figures:
        return {"stream_kb": self.kb_per_stream(KB), "long_stream_kb": self.kb_per_stream(100 * KB)}

    def kb_per_stream(self, prompt_size: int) -> float:
        events, held_at = bodies.stream_reply(8), 4
        request, reply = bodies.request(prompt_size, stream=True), b"".join(events)
        with rigged(self.kind, request, reply, gap_ms=15, hold_after=held_at) as rig:
            mark = len(b"".join(events[:held_at]))
            time.sleep(0.1)  # nginx listens before its worker has started
            before = rig.proxy.resident_bytes()
            with rig.start_load(
                OPEN_STREAMS, connections=OPEN_STREAMS, spacing_us=300, announce_at=mark
            ) as client:
                client.read_line()
                grown = rig.proxy.resident_bytes() - before
                rig.origin.write_line()
                client.finish()
        return grown / OPEN_STREAMS / KB

    def idle(self) -> Figures:
        return {"idle_mb": self.idle_bytes / KB / KB}


def measure_gateway(kind: type[Gateway]) -> Figures:
    """Once warm, and on less work: a start-up of seconds would swamp an idle run's subtraction."""

    def cpu_us(rig: Rig, count: int, requests: int, **flags: int) -> float:
        rig.load(1)  # alone, so that the origin saves one body and no part of another
        rig.load(requests // 2, **flags)
        before = rig.proxy.cpu_so_far()
        rig.load(requests, **flags)
        return (rig.proxy.cpu_so_far() - before) * 1e6 / count

    figures: Figures = {}
    for name, size, divisor in [("cpu_1kb_us", KB, 1), ("cpu_100kb_us", 100 * KB, 2)]:
        requests = kind.requests // divisor
        with rigged(kind, kind.request(size), kind.whole_reply()) as rig:
            figures.setdefault("idle_mb", rig.proxy.resident_bytes() / KB / KB)
            figures[name] = cpu_us(rig, requests, requests, connections=CONNECTIONS)
    if not kind.streams:
        return figures
    events, streams = kind.stream_reply(200), min(kind.requests // 50, 200)
    with rigged(kind, kind.request(KB, stream=True), b"".join(events), gap_ms=15) as rig:
        flags = {"connections": streams, "spacing_us": 1000}
        figures["cpu_chunk_us"] = cpu_us(rig, streams * len(events), streams, **flags)
    return figures


SCENARIOS: dict[str, Callable[[Trial], Figures]] = {
    "1kb": Trial.small,
    "hit": Trial.hit,
    "100kb": Trial.large,
    "counted": Trial.counted,
    "chunk": Trial.chunk,
    "translated-100kb": Trial.translated_large,
    "translated-chunk": Trial.translated_chunk,
    "tls": Trial.tls,
    "workers": Trial.two_workers,
    "latency": Trial.latency,
    "streams": Trial.streams,
    "idle": Trial.idle,
}
