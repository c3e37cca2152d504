"""The engine's own metrics page, as pacer reads it.

Calls go straight to the engine, so pacer can know of them only from that page."""

import http.client
import json
from contextlib import ExitStack, closing

from harness.wire import wait_for
from sdk_calls import chat, user_turn


def reading(pacer, window="since=2m"):
    [only] = pacer.request("GET", f"/pacer/engines?{window}").json["engines"]
    return only


def wait_for_reading(pacer, **wanted):
    wait_for(lambda: reading(pacer).items() >= wanted.items(), f"{wanted}", every=0.25)


def test_calls_that_wait_for_the_one_slot_are_seen(engine, pacer):
    endless = json.dumps({"messages": user_turn("Count."), "stream": True, "ignore_eos": True})
    with ExitStack() as stack:
        for _ in range(3):
            connection = http.client.HTTPConnection(engine.removeprefix("http://"))
            stack.enter_context(closing(connection))
            connection.request("POST", "/v1/chat/completions", endless)
        wait_for_reading(pacer, up=True, running=1, waiting=2)
    wait_for_reading(pacer, running=0, waiting=0)


def test_prefill_and_decode_time_are_seen(engine, pacer):
    wait_for_reading(pacer, running=0, prefill_load=0, decode_load=0)
    idle_at = reading(pacer)["time"]
    chat(engine, "smollm2", "Name a colour.", False, cap=16, ignore_eos=True)

    def both_are_stored():
        series = reading(pacer, f"from={idle_at}")["series"]
        return all(any(it[key] for it in series) for key in ("prefill_load", "decode_load"))

    wait_for(both_are_stored, "the engine's seconds", every=0.25)
