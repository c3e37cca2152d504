"""Runs an agent of one framework, as its own manual has it, and prints how each case ended.

Usage: .cache/agents/bin/python -P frameworks.py FRAMEWORK URL KEY CASES [SCRIPT], where each
case is [workflow, route, mode]. Nothing here knows of pacer: the workflow is given as the model.
SCRIPT runs afterwards, which spares it importing the framework again.
"""

import asyncio
import json
import runpy
import sys
import time

from pydantic import BaseModel

framework, url, key, cases, *scripts = sys.argv[1:]
BASE_URL, PROMPT = f"{url}/v1", "What does the canary say?"


class Forecast(BaseModel):
    """What the weather will be."""

    city: str


def weather(city: str) -> str:
    """Tells the weather."""
    time.sleep(0.05)
    return f"sunny in {city}"


async def langchain(workflow, route, mode):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ToolStrategy
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model=workflow,
        base_url=BASE_URL,
        api_key=key,
        streaming=mode == "stream",
        use_responses_api=route == "responses",
        use_previous_response_id=mode == "previous",
    )
    form = ToolStrategy(Forecast) if mode == "typed" else None
    agent = create_agent(model, [weather], response_format=form)
    state = await agent.ainvoke({"messages": [{"role": "user", "content": PROMPT}]})
    return state["structured_response"].city if form else state["messages"][-1].text


async def openai_agents(workflow, route, mode):
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    kind = agents.OpenAIChatCompletionsModel if route == "chat" else agents.OpenAIResponsesModel
    model = kind(workflow, AsyncOpenAI(base_url=BASE_URL, api_key=key))
    agent = agents.Agent("forecaster", model=model, tools=[agents.function_tool(weather)])
    if mode != "stream":
        result = await agents.Runner.run(
            agent, PROMPT, auto_previous_response_id=mode == "previous"
        )
        return result.final_output
    result = agents.Runner.run_streamed(agent, PROMPT)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def pydantic_ai(workflow, route, mode):
    from pydantic_ai import Agent, ToolOutput
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIChatModel if route == "chat" else OpenAIResponsesModel
    profile = {"openai_supports_encrypted_reasoning_content": True} if mode == "events" else None
    model = kind(workflow, provider=OpenAIProvider(base_url=BASE_URL, api_key=key), profile=profile)
    output = {"typed": Forecast, "renamed": ToolOutput(Forecast, name="forecast")}.get(mode, str)
    agent = Agent(model, tools=[weather], output_type=output)
    if mode == "events":  # run_stream would end at the first text, even one before a call

        async def drain(_, events):
            async for _ in events:
                pass

        return (await agent.run(PROMPT, event_stream_handler=drain)).output
    if mode == "stream":
        async with agent.run_stream(PROMPT) as result:
            return await result.get_output()
    result = await agent.run(PROMPT)
    return result.output if output is str else result.output.city


async def main():
    run = {each.__name__: each for each in (langchain, openai_agents, pydantic_ai)}[framework]
    endings = []
    for case in json.loads(cases):
        try:
            endings.append({"text": await run(*case)})
        except Exception as error:
            endings.append({"error": str(error)})
    print(json.dumps(endings))


asyncio.run(main())
for script in scripts:
    asyncio.set_event_loop(asyncio.new_event_loop())
    runpy.run_path(script)
