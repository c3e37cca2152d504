"""Sums up 100 tickets as one job, which yields to chat and would survive a crash."""

import asyncio
import os

from pacer_client import AsyncPacer, JobState

pacer = AsyncPacer(os.environ.get("PACER_URL", "http://127.0.0.1:4100"), tenant="shop")


def show(job: JobState) -> None:
    left = "" if job["eta_s"] is None else f", about {job['eta_s']:.0f} s left"
    print(f"{job['state']}: {job['done']} of {job['total']}{left}")


async def main() -> None:
    requests = [
        {
            "custom_id": f"ticket-{number}",
            "body": {"messages": [{"role": "user", "content": f"Sum up ticket {number}."}]},
        }
        for number in range(100)
    ]
    job = await pacer.submit("bulk_report", requests, parallel=8)
    ended = await job.wait(show)
    summaries = {
        result["custom_id"]: result["body"]["choices"][0]["message"]["content"]
        async for result in job.results()
        if result["status"] == 200
    }
    print(f"{len(summaries)} summaries, {ended['failed']} failures, ${ended['cost_usd']:.6f}")


asyncio.run(main())
