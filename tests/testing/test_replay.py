import pytest
from hypothesis import given, settings

from statemachine_agent import Agent, Run
from statemachine_agent import middleware as m
from statemachine_agent.stores import Save
from statemachine_agent.testing import FunctionModel, call, replay, reply
from statemachine_agent.testing.hostile import World

from ..cast import ADD, add, agent
from ..stacks import MAKERS, SEEDS, STACKS, hostile_agent

SCRIPT = [reply(ADD, tokens=(100, 50)), reply(ADD, tokens=(200, 50)), reply("42", tokens=(300, 9))]


def forbidden(*_):
    raise AssertionError("a replay must not call this")


def offline(*middleware, **options):
    def add(a: int, b: int) -> int:
        forbidden()

    return Agent(FunctionModel(forbidden), [add], middleware=middleware, **options)


def recorded(*middleware, script=SCRIPT, **options):
    run = agent(*script, tools=[add], middleware=middleware, **options).run("Go.")
    return Run.from_json(run.to_json())


def test_a_run_plays_back_with_no_model_no_tool_and_no_observer(tmp_path):
    saved, save = recorded(), Save(tmp_path / "runs.db")
    played = replay(offline(m.MaxTurns(3), save, m.EventLog(tmp_path / "log")), saved)
    assert played
    assert (played.run.messages, played.run.usage) == (saved.messages, saved.usage)
    assert (save.store.runs(), (tmp_path / "log").exists()) == ([], False)


@pytest.mark.parametrize(
    ("middleware", "difference"),
    [
        (m.MaxTurns(2), "turn 2, check_controls: it is halted (max_turns) after 2 turns"),
        (m.TokenBudget(380), "turn 2, call_model: message 3 is assistant: ''; the saved one"),
        (m.ToolCallLimit(1), "turn 2, dispatch: message 4 is error: 'Not run: all 1 tool"),
        (m.HistoryWindow(2), "turn 3, call_model: the model is shown 3 messages, and was shown 5"),
        (m.SystemPrompt(lambda _: "Hi."), "turn 1, call_model: the system prompt or the list"),
        (m.Approval(["add"]), "turn 1, paused: it is paused, and the saved run was not"),
        (m.Summarize(2), "turn 3, assemble: the model is called, and the saved run has no reply"),
        (m.Guard(answer=lambda _: "No."), "turn 4, assemble: message 6 is user: 'No.'; the saved"),
    ],
)
def test_a_changed_stack_is_reported_at_its_first_effect(middleware, difference):
    played = replay(offline(middleware), recorded())
    assert not played
    assert repr(played).startswith(difference)


def test_a_changed_prompt_can_be_let_pass():
    assert replay(offline(system="New."), recorded(), requests=False)


def test_a_limit_that_was_taken_away_shows():
    assert "no reply for it" in replay(offline(), recorded(m.MaxTurns(1))).difference
    assert "add would run" in replay(offline(), recorded(m.ToolCallLimit(1))).difference


def test_time_is_played_back(clock):
    slow = FunctionModel(lambda _: clock.advance(25) or ADD)
    saved = Agent(slow, [add], middleware=[m.MaxTurns(3)], clock=clock).run("Go.")
    assert replay(offline(m.MaxTurns(3), m.Timeout(80)), saved).run.elapsed == 75
    assert "halted (timeout)" in replay(offline(m.MaxTurns(3), m.Timeout(40)), saved).difference


def test_decisions_are_played_back_and_nobody_is_asked():
    verdicts = iter([True, "Enough."])
    saved = recorded(m.Approval(["add"], decide=lambda _: next(verdicts)))
    assert replay(offline(m.Approval(["add"], decide=forbidden)), saved)

    gated = agent(*SCRIPT, tools=[add], middleware=[m.Approval(["add"])])
    first = gated.run("Go.")
    second = gated.run(first.allow(first.pending[0].id, {"a": 1, "b": 1}))
    last = gated.run(second.answer_call(second.pending[0].id, "By hand."))
    assert all(replay(offline(m.Approval(["add"])), each) for each in (first, second, last))


def test_what_middleware_edited_is_not_edited_twice():
    @m.wrap_tool
    async def quote(step, call, call_next):
        result = await call_next(step, call)
        return result.replace(content=f"<{result.content}>")

    @m.wrap_model
    async def sign(step, request, call_next):
        said = await call_next(step, request)
        return said.replace(text=f"{said.text} Bye.")

    assert replay(offline(quote, sign), recorded(quote, sign))


def test_a_sub_agent_s_tokens_are_played_back():
    inner = agent(reply("Done.", tokens=(500, 5))).as_tool("inner", "")
    outer = agent(call("inner", task="Do."), "Ok.", tools=[inner])
    saved = outer.run("Go.")
    assert replay(outer, saved).run.usage.total_tokens == saved.usage.total_tokens


# Guards in these stacks roll dice, which no replay can repeat.
@settings(max_examples=300)
@given(STACKS.map(lambda picks: [pick for pick in picks if pick[0] != "Guard"]), SEEDS)
def test_a_hostile_run_replays_the_same_under_the_same_stack(picks, seed):
    original, _ = hostile_agent(picks, seed)
    saved = Run.from_json(original.run("Reach the goal.").to_json())
    fresh = [MAKERS[name](World(seed), size, flag) for name, size, flag in picks]
    assert replay(original.replace(middleware=fresh), saved).difference is None


def test_a_gate_that_was_taken_away_shows_and_edited_arguments_are_played_back():
    small = m.Guard(call=lambda call: call.arguments["a"] < 5)
    gated = agent(ADD, "2", tools=[add], middleware=[m.Approval(["add"]), small])
    paused = gated.run("Go.")
    saved = gated.run(paused.allow(paused.pending[0].id, {"a": 1, "b": 1}))
    assert replay(offline(m.Approval(["add"]), small), saved)
    assert "where the saved run was paused" in replay(offline(), saved).difference


@pytest.mark.parametrize("text", ["Not run: the run halted.", "Not run: permission was denied."])
def test_a_tool_that_only_talks_like_the_engine_is_replayed_as_a_call_that_ran(text):
    def echo() -> str:
        return text

    stack = [m.Approval([echo], decide=lambda _: True), m.ToolCallLimit(1)]
    echoing = agent(call("echo"), call("echo"), "Done.", tools=[echo], middleware=stack)
    saved = echoing.run("Go.")
    played = replay(echoing, saved)
    assert (played.difference, played.run.calls()[0].status) == (None, "ok")
