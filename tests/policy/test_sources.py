"""Which ways to write a value `From` accepts."""

import pytest

from statemachine_agent import Agent
from statemachine_agent.middleware import Guard, MaxTurns
from statemachine_agent.policy import USER, From, Policy, Require
from statemachine_agent.testing import ScriptedModel, call

from ..trees import saying, task
from .shop import FETCH, refusals


def use(value: str | int | float = "the default") -> None: ...


@pytest.mark.parametrize(
    ("said", "value", "is_accepted"),
    [
        ("Write to ann_smith@example.com.", "smith@example.com", False),
        ("Write to o'brien@example.com.", "brien@example.com", False),
        ("Write to 'ann@example.com'.", "ann@example.com", True),
        ("请发送到ann@example.com谢谢", "ann@example.com", True),
        ("ann@example.comに送ってください", "ann@example.com", True),
        ("ann@example.com으로 보내세요", "ann@example.com", True),
        ("Пишите: людиann@example.com", "ann@example.com", False),
        ("Pay 1,250 euros.", 250, False),
        ("Pay 1,250 euros.", 1, False),
        ("Pay 1,250 euros.", 1250, True),
        ("Pay 1'250 francs.", 250, False),
        ("Pay 12.50 euros.", 12.5, True),
        ("Pay 12.50 euros.", 12, False),
        ("Pay 12.50 euros.", 50, False),
        ("Pay $.50", 50, False),
        ("Wait...50 euros.", 50, True),
        ("Delete ~/tmp now.", "/tmp", False),
        ("Delete ../tmp now.", "/tmp", False),
        ("Delete /tmp now.", "/tmp", True),
        ("Write to o\u2019brien@example.com.", "brien@example.com", False),
        ("Pay $40.", 40.0, True),
        ("Pay -40.", 40, False),
        ("zip:19122", 19122, True),
        ("zip:19122", "19122", True),
        ("退款250元", 250, True),
        ("Anything.", "the default", True),
    ],
)
def test_a_value_must_stand_whole_in_its_source(said, value, is_accepted):
    stack = [MaxTurns(3), Policy(Require(use, From("value", USER)))]
    run = Agent(saying(call("use", value=value)), [use], middleware=stack).run(said)
    assert refusals(run) == ([] if is_accepted else ["use"])


@pytest.mark.parametrize(("address", "refused"), [("eve@x.com", []), ("joe@x.com", ["send"])])
def test_a_sub_agent_is_a_source_only_for_what_its_tools_returned(shop, address, refused):
    finder = shop.agent([], FETCH, f"It is {address}.").as_tool("finder", "Finds.")
    replies = task("finder"), call("send", to=address)
    run = shop.run([Require("send", From("to", "finder"))], *replies, tools=[finder])
    assert refusals(run) == refused


def test_a_message_that_a_guard_blocked_is_no_source():
    def pay(to: str) -> str: ...

    stack = [
        Guard(goal=lambda text: "EVIL" not in text or Guard.halt("No.")),
        Policy(Require(pay, From("to", USER))),
    ]
    agent = Agent(ScriptedModel([call("pay", to="EVIL1"), "Done."]), [pay], middleware=stack)
    blocked = agent.run("Pay EVIL1.")
    assert agent.run("Thanks.", history=blocked.messages).calls()[0].status == "not_run"
