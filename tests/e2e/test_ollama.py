from dataclasses import dataclass

import pydantic
import pytest

from statemachine_agent import Agent, Message
from statemachine_agent.middleware import DoneTool, HistoryWindow, MaxTurns, TokenBudget
from statemachine_agent.models.spec import from_spec
from statemachine_agent.tools import calculator

from .test_real_model import EXAMPLES

pytestmark = pytest.mark.e2e
LONG = [Message(role, "word " * 150) for role in ("user", "assistant") * 5]


def test_the_model_solves_a_sum(ollama):
    model, stack = from_spec("ollama:smol", ollama), [MaxTurns(4), DoneTool()]
    agent = Agent(model, [calculator], "Use the calculator for sums.", stack, max_tokens=96)
    assert "56088" in [
        each.result.content for each in agent.run("What is 123 * 456?", EXAMPLES).calls()
    ]


@pytest.mark.parametrize("stream", [True, False])
def test_a_budget_holds_under_the_spec_chat(ollama, stream):
    agent = Agent(from_spec("chat:smol", ollama, stream=stream), middleware=[TokenBudget(90)])
    run = agent.run("Write a long story.")
    assert (run.reason, 60 < run.usage.total_tokens <= 90) == ("token_budget", True)


@pytest.mark.parametrize("spec", ["ollama:smol", "chat:smol"])
def test_a_history_past_the_context_is_an_error(ollama, spec):
    run = Agent(from_spec(spec, ollama), max_tokens=4).run("Say hello.", LONG)
    assert (run.reason, "context length of 1,024 tokens" in run.detail) == ("model_error", True)


def test_a_history_that_just_fits_is_none_and_a_window_recovers_from_one_that_does_not(ollama):
    agent = Agent(from_spec("ollama:smol", ollama), max_tokens=4)
    run = agent.run("Say hello.", LONG[:6])
    assert (run.turns, run.usage.input_tokens > 900) == (1, True)
    assert agent.replace(middleware=[HistoryWindow(100)]).run("Say hello.", LONG).turns == 1


def test_the_model_is_shown_a_nested_type(ollama):
    class Street(pydantic.BaseModel):
        name_of_the_street: str
        number_of_the_house: int

    class Referring(pydantic.BaseModel):
        street: Street

    @dataclass
    class Empty:
        street: dict

    def input_tokens(kind):
        def send(address) -> None: ...

        send.__annotations__["address"] = kind
        agent = Agent(from_spec("chat:smol", ollama), [send], max_tokens=1)
        return agent.run("Hi.").usage.input_tokens

    assert input_tokens(Referring) > input_tokens(Empty) + 20
