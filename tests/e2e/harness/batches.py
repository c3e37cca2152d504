"""Uses the Files and Batch API through the official SDK, and checks replies against its types."""

import json

from openai import DefaultHttpxClient, OpenAI
from openai.types import Batch

from .dialects import PATHS
from .jobs import ask, bearer
from .wire import PATIENCE, wait_for

ENDED = ("completed", "failed", "expired", "cancelled")
FORM = {"content-type": "multipart/form-data; boundary=edge"}


def line(number, route="chat", **members):
    body = ask(number, route, **members)
    return {"custom_id": f"c{number}", "method": "POST", "url": PATHS[route], "body": body}


def jsonl(lines):
    return "".join(json.dumps(each) + "\n" for each in lines).encode()


def form(*parts):
    """Each part is a name and its bytes."""
    head = b'--edge\r\nContent-Disposition: form-data; name="%s"; filename="a.jsonl"\r\n\r\n'
    return b"".join(head % name.encode() + data + b"\r\n" for name, data in parts) + b"--edge--\r\n"


class Script:
    """What a batch script does. `gateway` may be set to another node."""

    def __init__(self, gateway, key="none", **headers):
        self.gateway = gateway
        secret = bearer(key)["authorization"].split()[1]
        plain = DefaultHttpxClient(verify=False)  # to load the roots of trust is slow
        self._client = OpenAI(
            api_key=secret, default_headers=headers, timeout=PATIENCE, http_client=plain
        )

    @property
    def client(self):
        self._client.base_url = f"{self.gateway.url}/v1"
        return self._client

    def upload(self, content, **more):
        content = content if isinstance(content, bytes) else jsonl(content)
        file = self.client.files.create(file=("in.jsonl", content), purpose="batch", **more)
        return type(file).model_validate(file.to_dict())

    def start(self, content, route="chat", **more):
        return self.create(self.upload(content).id, route, **more)

    def create(self, file_id, route="chat", **more):
        return self.client.batches.create(
            input_file_id=file_id, endpoint=PATHS[route], completion_window="24h", **more
        )

    def until(self, batch, holds):
        def probe():
            found = Batch.model_validate(self.client.batches.retrieve(batch.id).to_dict())
            return holds(found) and found

        return wait_for(probe, "the batch", 0.05)

    def ended(self, batch):
        return self.until(batch, lambda found: found.status in ENDED)

    def run(self, content, route="chat", **more):
        return self.ended(self.start(content, route, **more))

    def lines(self, file_id):
        content = self.client.files.content(file_id).content
        assert len(content) == self.client.files.retrieve(file_id).bytes
        return [json.loads(each) for each in content.splitlines()]

    def assert_answered(self, batch, count):
        """It completes, and each line has its own answer, once."""
        batch = self.ended(batch)
        assert (batch.status, batch.error_file_id, batch.errors) == ("completed", None, None)
        assert batch.request_counts.to_dict() == {"total": count, "completed": count, "failed": 0}
        assert [
            (each["custom_id"], each["response"]["body"]["choices"][0]["message"]["content"])
            for each in self.lines(batch.output_file_id)
        ] == [(f"c{n}", f"answer-{n}") for n in range(count)]
        return batch
