"""A simulated model. It knows an answer only if the fact is in its prompt, and its first token
comes later the longer that prompt is."""

import json
import re
import time
from http.server import BaseHTTPRequestHandler

from handbook import PRODUCTS, TOPICS, fact_about, wordings

START_SECONDS = 0.02
PREFILL_TOKENS_PER_SECOND = 10_000
NEEDED_FACTS = {
    question: fact_about(product, topic)
    for product in PRODUCTS
    for topic in TOPICS
    for question in wordings(product, topic)
}


def answer(prompt: str) -> str:
    fact = NEEDED_FACTS[prompt.splitlines()[-1]]
    found = re.search(rf"{fact} (\d+ \w+)", prompt)
    return f"It is {found[1]}." if found else "I do not know."


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        prompt = request["messages"][-1]["content"]
        words, prompt_tokens = answer(prompt).split(), len(prompt) // 4
        time.sleep(START_SECONDS + prompt_tokens / PREFILL_TOKENS_PER_SECOND)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for word in words:
            self.send_event({"choices": [{"index": 0, "delta": {"content": f"{word} "}}]})
        self.send_event({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": len(words)}
        self.send_event({"choices": [], "usage": usage})
        self.wfile.write(b"data: [DONE]\n\n")

    def send_event(self, data: object) -> None:
        self.wfile.write(f"data: {json.dumps(data)}\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
