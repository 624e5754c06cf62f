"""A process that advances one saved run, whose tools append to a file: WHERE RUN_ID FILE TURNS.

With a further argument, the work is shared between sub-agents two levels down.
"""

import asyncio
import sys
from contextlib import suppress

from statemachine_agent import Agent, tool
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.stores import Save, StoreError
from statemachine_agent.testing import FunctionModel, call, reply


def writer(file, turns, name=""):
    async def append(text: str) -> str:
        with open(file, "a") as lines:
            lines.write(f"{text}\n")
        await asyncio.sleep(0.001)
        return f"wrote {text}"

    def respond(request):
        turn = sum(message.role == "assistant" for message in request.messages)
        calls = [call("append", text=f"{name}{turn}a"), call("append", text=f"{name}{turn}b")]
        return reply(*calls, call("alone", text=f"{name}{turn}c")) if turn < turns else "Finished."

    tools = [append, tool(append, name="alone", alone=True)]
    return Agent(FunctionModel(respond), tools, middleware=[MaxTurns(turns + 1)])


def above(**agents):
    """An agent that runs these once, side by side."""

    def respond(request):
        calls = [call(name, task="Go.") for name in agents]
        return "Finished." if len(request.messages) > 1 else reply(*calls)

    tools = [each.as_tool(name, "Works.", pauses=True) for name, each in agents.items()]
    return Agent(FunctionModel(respond), tools, middleware=[MaxTurns(2)])


def main(where, run_id, file, turns, nested=False):
    print("ready", flush=True)
    sys.stdin.readline()
    agent = writer(file, int(turns))
    if nested:
        agent = above(middle=above(**{name: writer(file, int(turns), name) for name in "xy"}))
    agent = agent.replace(middleware=[*agent.middleware, Save(where)])
    run = agent.start("Go.").replace(id=run_id)
    with suppress(StoreError):
        run = agent.stack[-1].store.load(run_id)
    print("loaded", flush=True)
    sys.stdin.readline()
    try:
        print((run if run.finished else agent.run(run)).state)
    except StoreError as error:
        print(type(error).__name__, error)


if __name__ == "__main__":
    main(*sys.argv[1:])
