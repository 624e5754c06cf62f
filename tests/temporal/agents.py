"""What the worker processes serve. FOLDER is where their side effects go."""

import asyncio
import os
from pathlib import Path

from examples import adder as adding
from examples import research, text_protocol, workspace
from statemachine_agent import Agent, tool
from statemachine_agent.middleware import Approval, MaxTurns, Timeout, TokenBudget
from statemachine_agent.stores import PostgresStore
from statemachine_agent.testing import FunctionModel, call, reply

from ..stores.office import office as office_on


def playing(script):
    """Keeps no state, so any worker can give the next line."""
    return FunctionModel(lambda asked: script[sum(m.role == "assistant" for m in asked.messages)])


def note(text):
    """Leave a line with this process's id, and say how many such lines there are."""
    file = Path(os.environ["FOLDER"], text)
    with file.open("a") as lines:
        print(os.getpid(), file=lines)
    return len(file.read_text().split())


async def hang_the_first_time(text):
    if note(text) == 1:
        await asyncio.Event().wait()


async def pay() -> str:
    await hang_the_first_time("pay")
    return "Paid."


async def refund() -> str:
    note("refund")
    return "Refunded."


async def lost_once(request):
    await hang_the_first_time("ask")
    return reply("Hello.", tokens=(100, 10))


async def stuck(request):
    note("ask")
    await asyncio.Event().wait()


adder = adding.agent.replace(model=playing(adding.SCRIPT))
population = research.assistant(playing(research.SCRIPTS[research.POPULATION]))
product = research.assistant(playing(research.SCRIPTS[research.PRODUCT]))
limited = research.assistant(population.model, max_turns=1)
solver = text_protocol.solver(playing(text_protocol.SCRIPT))
if "ANTHROPIC_BASE_URL" in os.environ:
    assistant = workspace.assistant(Path(os.environ["FOLDER"], "workspace"))

paying = playing([reply(call("pay"), tokens=(10, 5)), reply("Finished.", tokens=(20, 5))])
payer = Agent(paying, [pay], middleware=[MaxTurns(2), TokenBudget(10_000)])
repeater = payer.replace(tools=[tool(pay, repeatable=True)])
refunder = Agent(
    playing([call("refund")] * 9), [refund], middleware=[MaxTurns(2), Approval(["refund"])]
)
asker = Agent(FunctionModel(lost_once), middleware=[MaxTurns(1)])
waiter = Agent(FunctionModel(stuck), middleware=[Timeout(3)])
if "STATEMACHINE_AGENT_STORE" in os.environ:
    store = PostgresStore(os.environ["STATEMACHINE_AGENT_STORE"])
    office = office_on(store, Path(os.environ["FOLDER"]))
