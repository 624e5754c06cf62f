"""What `Redact` removes reaches no model, event, log, span or store."""

import json
import re
from itertools import permutations
from pathlib import Path
from queue import Queue

import pytest

from statemachine_agent import (
    Agent,
    Context,
    ModelError,
    Reply,
    Run,
    TextDelta,
    ToolCallEnded,
    ToolError,
)
from statemachine_agent import middleware as m
from statemachine_agent.policy.lock import changes_since, lock_of
from statemachine_agent.stores import Conversation, Save
from statemachine_agent.testing import ScriptedModel, call, check_contract, replay, reply

from ..cast import ADD, add, agent, results
from .test_tracing import provider, spans_of  # noqa: F401

CARD = "4111-1111"


def hide(text):
    return re.sub(r"\d{4}-\d{4}", "[card]", text)


def look(context: Context) -> str:
    context.progress(f"Reading {CARD}")
    return f"It is {CARD}."


def crash() -> str:
    raise ToolError("It failed.") from ValueError(CARD)


@m.wrap_tool
async def adds_to_results(step, call, call_next):
    step.tell(f"Told {CARD}")
    result = await call_next(step, call)
    return result.replace(content=f"{result.content} And {CARD}")


@m.wrap(on={"check_controls"})
async def adds_feedback(step, call_next):
    return (await call_next(step)).tell(f"Mind {CARD}", from_user=True)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_it_goes_nowhere_in_any_order_of_the_stack(order, tmp_path, provider):  # noqa: F811
    helper = Agent(
        ScriptedModel([call("look"), f"Found {CARD}"]), [look], middleware=[m.MaxTurns(3)]
    )
    calls = [call("look"), call("crash"), call("helper", task="Look.")]
    script = [ModelError(f"Bad {CARD}", True), reply(f"Seen {CARD}", *calls), f"Yours is {CARD}"]
    watching = [
        m.EventLog(tmp_path / "log.jsonl"),
        m.Tracing(content=True, tracer_provider=provider),
        Save(tmp_path / "s.db"),
    ]
    parts = [
        m.Redact(hide),
        m.Stack("watch", watching),
        m.Stack("add", [adds_to_results, adds_feedback]),
    ]
    stack = [
        m.MaxTurns(5),
        m.Retry(backoff=0),
        m.Inbox(lambda step: step.deps),
        *(parts[n] for n in order),
    ]
    built = Agent(
        ScriptedModel(script, stream=True),
        [look, crash, helper.as_tool("helper", "Helps.")],
        middleware=stack,
    )
    events, typed = [], Queue()
    typed.put(f"Also {CARD}")
    run = Conversation(tmp_path / "s.db", "ann").run(
        built, f"Mine is {CARD}", deps=typed, on_event=events.append
    )

    everything = [
        *(each.run.to_json() + repr(vars(each)) + json.dumps(each.to_dict()) for each in events),
        *(repr(list(each.messages)) for each in (*built.model.requests, *helper.model.requests)),
        *(each.to_json() for each in spans_of(provider)),
        *(each.read_bytes().decode("latin-1") for each in tmp_path.iterdir() if each.is_file()),
    ]
    assert [each[:300] for each in everything if CARD in each] == []
    assert (run.goal, run.answer) == ("Mine is [card]", "Yours is [card]")
    deltas = [each.text for each in events if isinstance(each, TextDelta) and not each.depth]
    assert deltas == ["Seen [card]", "Yours is [card]"]
    assert replay(built, run)


def test_the_goal_is_redacted_from_the_start_and_so_is_a_sub_agents_task():
    helper = Agent(ScriptedModel(["Ok."]))
    built = agent(
        call("helper", task=CARD),
        "Done.",
        tools=[helper.as_tool("helper", "Helps.")],
        middleware=[m.MaxTurns(3), m.Redact(hide)],
    )
    assert built.start(CARD).goal == built.run("Go.").calls()[0].run.goal == "[card]"


def test_a_function_is_not_given_its_own_result_in_a_run_or_a_replay():
    def tell() -> str:
        return "a secret"

    bracket = m.Redact(lambda text: text.replace("secret", "[secret]"))
    built = agent(call("tell"), "My secret", tools=[tell], middleware=[m.MaxTurns(3), bracket])
    run = built.start("The secret")
    while not run.finished:
        run = built.step(Run.from_json(run.to_json()))
    assert [each.content for each in run.messages] == [
        "The [secret]",
        "",
        "a [secret]",
        "My [secret]",
    ]
    assert replay(built, run)


def test_a_persons_answer_and_reason_are_redacted_as_the_run_goes_on():
    built = agent(
        reply(ADD, ADD), "Done.", middleware=[m.MaxTurns(3), m.Approval([add]), m.Redact(hide)]
    )
    run = built.run("Go.")
    first, second = (each.id for each in run.pending)
    run = built.run(run.answer_call(first, CARD).deny(second, CARD))
    assert (CARD in run.to_json(), results(run)[0]) == (False, "[card]")


def test_a_reply_that_a_middleware_gives_is_redacted():
    @m.wrap(on={"call_model"})
    async def answers(step, call_next):
        return step.run.with_reply(Reply(CARD))

    run = agent(middleware=[answers, m.Redact(hide)]).run("Go.")
    assert (run.answer, CARD in run.to_json()) == ("[card]", False)


def test_an_error_with_nothing_to_remove_keeps_its_cause():
    events = []
    agent(call("fail"), "Done.", middleware=[m.MaxTurns(3), m.Redact(hide)]).run(
        "Go.", on_event=events.append
    )
    assert [type(each.error) for each in events if isinstance(each, ToolCallEnded)] == [
        RuntimeError
    ]


def test_a_function_that_is_wrong_stops_the_run():
    async def later(text): ...

    with pytest.raises(TypeError, match="sync function"):
        m.Redact(later)
    with pytest.raises(TypeError, match="returned NoneType"):
        agent(middleware=[m.Redact(lambda _: None)]).run("Go.")


def test_it_keeps_the_contract():
    check_contract(m.Redact(lambda text: text.replace("ann@example.com", "[e-mail]")), runs=40)


@pytest.mark.parametrize("now", [[], [m.Redact(str.strip)]])
def test_a_lock_fails_if_it_is_dropped_or_changed(now):
    text = lock_of(agent(middleware=[m.Redact(hide)]), Path()).text
    assert any(changes_since(agent(middleware=now), text, Path())[:2])
