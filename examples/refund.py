"""A refund that the model asks for, and that the app sees only once a person has approved it."""

import os

from anthropic import Anthropic, BadRequestError
from anthropic.types import ToolParam
from pacer_client import Pacer

URL = os.environ.get("PACER_URL", "http://127.0.0.1:4100")
client, pacer = Anthropic(base_url=URL, api_key="unused"), Pacer(URL, tenant="shop")
desk = Pacer(URL, tenant="shop")  # with keys, this one has `approver: true`

ISSUE_REFUND: ToolParam = {
    "name": "issue_refund",
    "input_schema": {"type": "object", "properties": {"usd": {"type": "integer", "minimum": 49}}},
}

with pacer.run("refund", user="customer-1") as run:
    try:
        with run.call() as headers:
            client.messages.create(
                model="refund",
                max_tokens=200,
                messages=[{"role": "user", "content": "My order arrived broken."}],
                tools=[ISSUE_REFUND],
                extra_headers=headers,
            )
        raise SystemExit("This gateway's refund workflow asks for no approval.")
    except BadRequestError as error:
        job = pacer.resubmit(error)
    print(f"The job is {job.wait()['state']}, and the app has {len(list(job.results()))} results.")

    # A person would do this part, on the dashboard or with "pacer jobs approve".
    waiting = desk.job(job.id)
    assert waiting.state["approval"]
    print("The approver sees:", waiting.state["approval"]["items"][0]["tool_calls"])
    waiting.approve("The photo shows the damage.")

    [result] = job.results()
    with run.span("issue_refund", "tool"):
        print("Refunding:", result["body"]["content"][0]["input"])
