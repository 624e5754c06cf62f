"""Whatever a model did before, and whichever adapter wrote it, no request is refused."""

import asyncio
import json
import os
from contextlib import ExitStack
from random import Random

from statemachine_agent import Agent, Message, Run, tool
from statemachine_agent import middleware as m
from statemachine_agent.models import anthropic_request, chat_request

from ..cast import add
from .apis import PNG
from .strict import StrictAnthropic, StrictChat, StrictResponses

CASES = int(os.environ.get("CASES", "100"))


async def look() -> object:
    return PNG


@tool(schema={"anyOf": [{"properties": {"a": {"type": "integer"}}}, {"required": ["b"]}]})
async def silent(**_) -> str:
    return ""


@m.wrap_tool
async def spoil(step, call, call_next):
    return (await call_next(step, call)).replace(content=" ", is_error=step.run.turns % 2 == 0)


@m.wrap_model
async def cut_anywhere(step, request, call_next):
    return await call_next(step, request.replace(messages=request.messages[-2:]))


def extras(dice):
    return [
        m.HistoryWindow(dice.randint(1, 4)),
        m.Summarize(4),
        m.SystemPrompt(lambda step: f"Turn {step.run.turns // 2}."),
        m.TokenBudget(dice.choice([150, 1200, 1500]), wrap_up=dice.random() < 0.5),
        m.Guard(call=lambda call: m.Guard.halt("No.") if call.name == "look" else None),
        m.DoneTool(),
        spoil,
        cut_anywhere,
    ]


async def converse(servers, seeds):
    models = [s.api.model("m", s.url, stream=stream) for s in servers for stream in (False, True)]
    budgeted = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    models.append(servers[-1].api.model("m", servers[-1].url, options=budgeted))
    for seed in seeds:
        dice, history = Random(seed), ()
        for server in servers:
            server.dice = dice
        for goal in ("Go \udc80.", Message("user", images=[PNG]), "Once more."):
            stack = [m.MaxTurns(4, wrap_up=dice.random() < 0.5), m.Fallback(dice.choice(models))]
            stack += dice.sample(extras(dice), dice.randrange(3))
            agent = Agent(dice.choice(models), [add, look, silent], middleware=stack)
            history = Run.from_json((await agent.arun(goal, history)).to_json()).messages


def after_conversations(count):
    with ExitStack() as cleanup:
        kinds = StrictChat, StrictResponses, StrictAnthropic
        servers = [cleanup.enter_context(kind()) for kind in kinds]
        asyncio.run(converse(servers, range(count)))
    return servers


def test_hostile_runs_get_no_400_and_reasoning_stays_with_its_vendor():
    for server in after_conversations(CASES):
        assert server.refusals[:1] == []
        assert (len(server.bodies) > CASES, server.seen) == (True, {"reasoning"})
        sent = json.dumps(server.bodies)
        owners = [name for name in ("chat", "responses", "anthropic") if f"{name}'" in sent]
        assert owners == [server.api.name]


def test_each_server_refuses_a_history_that_was_not_repaired(monkeypatch):
    for module in (anthropic_request, chat_request):
        monkeypatch.setattr(module, "portable", lambda messages, *_, **__: list(messages))
    assert all(server.refusals for server in after_conversations(15))


def test_thinking_that_was_not_left_out_is_refused(monkeypatch):
    monkeypatch.setattr(anthropic_request.Transcript, "fingerprint", lambda _: "same")
    assert "bound to another conversation" in dict(after_conversations(15)[-1].refusals)
