import asyncio
import threading
from contextlib import asynccontextmanager

import pytest

from statemachine_agent import Agent, CallDecided, ToolCallEnded, last_run
from statemachine_agent.middleware import Approval, Timeout
from statemachine_agent.testing import FunctionModel, call, replay, reply

from ..cast import ADD, agent, endless, errors, hooked, python, results

STUCK = reply(ADD, call("hang"))


def once_a_result_is_in(action):
    return lambda event: action() if isinstance(event, ToolCallEnded) else None


def assert_interrupted_in_good_order(run):
    assert (run.state, run.reason, errors(run)) == ("halted", "interrupted", [False, True])
    assert results(run)[0] == "42"


def test_another_thread_can_stop_a_run():
    stop = threading.Event()
    later = once_a_result_is_in(lambda: threading.Timer(0.01, stop.set).start())
    assert_interrupted_in_good_order(agent(STUCK).run("Go.", stop=stop, on_event=later))


def test_another_task_can_stop_a_run_that_never_waits():
    async def main():
        stop = asyncio.Event()
        asyncio.get_running_loop().call_soon(stop.set)
        return await endless().arun("Go.", stop=stop)

    assert asyncio.run(main()).reason == "interrupted"


def test_a_stop_that_is_already_set_prevents_any_model_call():
    stop = threading.Event()
    stop.set()
    assert agent().run("Go.", stop=stop).reason == "interrupted"


@pytest.mark.parametrize("reason", ["interrupted", "timeout"])
def test_a_paused_run_is_halted_although_a_middleware_keeps_it_from_going_on(reason):
    @asynccontextmanager
    async def never_opens(step):
        await asyncio.Event().wait()
        yield

    paused = agent(ADD, middleware=[Approval(["add"])]).run("Go.")
    stack = [Approval(["add"]), Timeout(paused.elapsed + 0.05)]
    stop = threading.Event()
    if reason == "interrupted":
        stop.set()
    events = []
    stuck = agent(middleware=[*stack, hooked(attend=never_opens, observe=events.append)])
    run = stuck.run(paused.allow(paused.pending[0].id), stop=stop)
    assert (run.state, run.reason, run.paused, run.pending) == ("halted", reason, False, [])
    assert results(run) == [f"Not run: the run halted ({reason})."]
    assert [e.decision.verdict for e in events if isinstance(e, CallDecided)] == ["allowed"]
    assert replay(agent(middleware=stack), run)


def test_cancellation_propagates_and_the_run_is_reachable():
    async def main():
        async with asyncio.timeout(None) as limit:
            await agent(STUCK).arun(
                "Go.",
                on_event=once_a_result_is_in(
                    lambda: limit.reschedule(0) if not limit.expired() else None
                ),
            )

    with pytest.raises(TimeoutError) as caught:
        asyncio.run(main())
    assert_interrupted_in_good_order(last_run(caught.value))


def test_a_keyboard_interrupt_from_a_tool_propagates_and_later_runs_still_work():
    def interrupt() -> None:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        agent(reply(call("interrupt"), call("interrupt")), tools=[interrupt]).run("Go.")
    assert last_run(caught.value).turns == 1
    assert agent("Alive.").run("Go.").answer == "Alive."


@pytest.mark.parametrize("start", ["agent.run('Go.')", "list(agent.stream('Go.'))"])
def test_ctrl_c_propagates_and_the_run_is_reachable(start):
    ended = python(f"""
        import os, signal, threading, time
        from statemachine_agent import Agent, last_run
        from statemachine_agent.testing import ScriptedModel, call
        def stuck() -> None:
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait()
        agent = Agent(ScriptedModel([call("stuck")]), [stuck])
        try:
            {start}
        except KeyboardInterrupt as interrupt:
            run = last_run(interrupt)
            print(run.reason, run.messages[-1].content[:15])
    """)
    assert (ended.stdout, ended.stderr) == ("interrupted Outcome unknown\n", "")


def test_ctrl_c_while_a_run_is_being_handed_to_its_loop_still_halts_it(monkeypatch):
    has_begun, hand_over = threading.Event(), asyncio.BaseEventLoop.call_soon_threadsafe

    async def think(request):
        has_begun.set()
        await asyncio.sleep(60)

    def interrupted(loop, *args, **keywords):
        monkeypatch.undo()
        hand_over(loop, *args, **keywords)
        assert has_begun.wait(30)
        raise KeyboardInterrupt

    thinker = Agent(FunctionModel(think))
    monkeypatch.setattr(asyncio.BaseEventLoop, "call_soon_threadsafe", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        thinker.run("Go.")
    assert last_run(caught.value).reason == "interrupted"
