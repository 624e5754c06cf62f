"""`step.notes`, `step.note`, `step.tell` and `step.time`."""

import asyncio
import time

import pytest

from statemachine_agent import ContractError, Run, last_run
from statemachine_agent.middleware import Approval, MaxTurns, wrap, wrap_model, wrap_tool
from statemachine_agent.stores import Conversation, Save, SQLiteStore
from statemachine_agent.testing import FakeClock, call, replay, reply

from ..cast import ADD, add, agent, python


def count(step, key):
    step.note(key, step.notes.get(key, 0) + 1, lasting=True)


@wrap_tool
async def count_calls(step, call, call_next):
    result = await call_next(step, call)
    await asyncio.sleep(0)
    count(step, "calls")
    return result


@wrap_model
async def count_replies(step, request, call_next):
    count(step, "replies")
    return await call_next(step, request)


def counting(*script, more=(), **options):
    return agent(*script, middleware=[MaxTurns(9), *more, count_calls, count_replies], **options)


def counts(run):
    return run.notes["calls"], run.notes["replies"]


def test_notes_survive_parallel_calls_forks_and_replay():
    built = counting(reply(*[ADD] * 20), ADD, "Done.")
    run = Run.from_json(built.run("Go.").to_json())
    assert (counts(run), counts(run.fork(1)), counts(replay(built, run).run)) == (
        (21, 3),
        (20, 1),
        (21, 3),
    )


def test_notes_survive_a_pause_and_last_a_conversation(tmp_path):
    built = counting(ADD, ADD, "Done.", ADD, more=[Approval([add]), Save(tmp_path / "s.db")])
    chat = Conversation(tmp_path / "s.db", "ann")
    run = chat.run(built, "Go.")
    while run.pending:
        run = built.run(chat.last_run().allow(run.pending[0].id))
    assert (counts(run), counts(chat.run(built, "More."))) == ((2, 3), (2, 4))


def test_after_a_crash_a_calls_note_is_kept_and_a_wrap_does_not_count_twice():
    @wrap(on={"dispatch"})
    async def crash_once(step, call_next):
        count(step, "dispatches")
        run = await call_next(step)
        if step.deps:
            raise KeyError
        return run

    built = counting(ADD, "Done.", more=[crash_once])
    with pytest.raises(KeyError) as caught:
        built.run("Go.", deps=True)
    run = built.run(last_run(caught.value))
    assert (run.notes["calls"], run.notes["dispatches"]) == (1, 2)


def test_a_note_made_before_a_tool_is_in_the_store_when_the_process_dies(tmp_path):
    python(
        """
        import os, sys
        from statemachine_agent import Agent
        from statemachine_agent.middleware import wrap_tool
        from statemachine_agent.stores import Save
        from statemachine_agent.testing import ScriptedModel, call
        def die() -> None: os._exit(1)
        @wrap_tool
        async def stamp(step, call, call_next):
            step.note("stamp", 7)
            return await call_next(step, call)
        agent = Agent(ScriptedModel([call("die")]), [die], middleware=[Save(sys.argv[1]), stamp])
        agent.run(agent.start("Go.").replace(id="a"))
        """,
        tmp_path / "s.db",
    )
    assert SQLiteStore(tmp_path / "s.db").load("a").notes["stamp"] == 7


@pytest.mark.parametrize("hook", [wrap_tool, wrap_model])
def test_what_is_passed_inward_on_the_run_is_kept(hook):
    async def adds(step, subject, call_next):
        run = step.run if step.notes else step.run.with_note("k", 1).tell("Hurry.")
        return await call_next(step.using(run=run), subject)

    run = agent(ADD, "Done.", middleware=[MaxTurns(9), hook(adds)]).run("Go.")
    assert (run.notes, [m.content for m in run.messages].count("Hurry.")) == ({"k": 1}, 1)


def test_the_later_of_the_two_ways_to_write_wins():
    @wrap(on={"dispatch"})
    async def writes(step, call_next):
        step.note("a", 1)
        run = await call_next(step)
        step.note("b", 2)
        return run.with_note("a", 2).with_note("c", 2)

    assert agent("Done.", middleware=[writes]).run("Go.").notes == {"a": 2, "b": 2, "c": 2}


def test_what_a_call_tells_follows_the_results():
    @wrap_tool
    async def tells(step, call, call_next):
        step.tell("Careful.")
        return await call_next(step, call)

    built = agent(reply(ADD, ADD), "Done.", middleware=[MaxTurns(9), tells])
    run = built.run("Go.")
    assert [each.content for each in run.messages[2:]] == [
        "42",
        "42",
        "Careful.",
        "Careful.",
        "Done.",
    ]
    assert replay(built, run)


def test_a_note_that_cannot_be_kept_is_an_error():
    steps = []

    @wrap_model
    async def keeps(step, request, call_next):
        steps.append(step)
        with pytest.raises(TypeError, match="'k' must be JSON"):
            step.note("k", {1})
        return await call_next(step, request)

    assert agent("Done.", middleware=[keeps]).run("Go.").notes == {}
    with pytest.raises(ContractError, match="after the run had ended"):
        steps[0].note("k", 1)


def test_a_replay_has_the_saved_times_and_a_fake_clock_has_its_own():
    seen = []

    @wrap
    async def reads(step, call_next):
        seen.append(step.time)
        return await call_next(step)

    began, built = time.time(), agent(ADD, call("fail"), "Done.", middleware=[MaxTurns(9), reads])
    saved = Run.from_json(built.run("Go.").to_json())
    live, seen[:] = seen[:], []
    assert (bool(replay(built, saved)), seen, began <= live[0] <= time.time()) == (True, live, True)
    (clock := FakeClock(time=1000)).advance(5)
    agent("Done.", middleware=[reads], clock=clock).run("Go.")
    assert seen[-1] == 1005
