"""A PydanticAI agent with its own instrumentation on. It knows nothing of pacer: its address, key
and exporter come from the environment."""

import time

from pydantic_ai import Agent

Agent.instrument_all()
agent = Agent("openai-chat:agent")


@agent.tool_plain
def weather(city: str) -> str:
    """Tells the weather."""
    time.sleep(0.05)
    return f"sunny in {city}"


print(agent.run_sync("What does the canary say?").output)
