"""Where real time is needed, the work never ends by itself: returning at all is the proof."""

import asyncio
import threading

import pytest

from statemachine_agent import Agent, Context, RunEnded, Usage
from statemachine_agent.middleware import Retry, Timeout
from statemachine_agent.testing import FunctionModel, call, fire, reply

from ..cast import ADD, add, agent, errors, hang, hooked, python, results


async def ignore_cancellation():
    for _ in range(3):
        try:
            await hang()
        except asyncio.CancelledError:
            continue


def test_a_slow_model_call_is_cut_at_the_deadline_and_costs_its_input(clock):
    slow = Agent(FunctionModel(lambda _: clock.sleep(5)), middleware=[Timeout(0.1)], clock=clock)
    run = slow.run("Go.")
    assert (run.reason, run.elapsed, run.turns) == ("timeout", 0.1, 0)
    assert (run.usage.input_tokens > 0, run.usage.output_tokens) == (True, 0)


def test_a_finished_result_is_kept_and_a_hung_call_says_that_it_may_have_run(clock):
    async def quick() -> str:
        return "kept"

    async def slow() -> None:
        await clock.sleep(100)

    timed = agent(
        tools=[quick, slow], middleware=[Timeout(60)], clock=clock, max_concurrent_calls=2
    )
    run = fire(timed, "dispatch", call("slow"), call("quick"), call("slow"), call("quick"))
    assert (run.reason, run.elapsed, errors(run)) == ("timeout", 60, [True, False, True, True])
    assert "may have run" in results(run)[0]
    assert results(run)[1::2] == ["kept", "Not run: the run halted (timeout)."]


def test_the_halt_goes_out_through_the_middleware_as_a_result(clock):
    seen = []

    async def watch(step, call_next):
        run = await call_next(step)
        seen.append(run.reason)
        return run

    model = FunctionModel(lambda _: clock.sleep(9))
    fire(Agent(model, middleware=[hooked(wrap=watch), Timeout(1)], clock=clock), "call_model")
    assert seen == ["timeout"]


def test_time_between_steps_is_free_and_time_within_them_adds_up(clock):
    def work() -> None:
        clock.advance(4)

    timed = agent(*[call("work")] * 9, tools=[work], middleware=[Timeout(10)], clock=clock)
    run = timed.start("Go.")
    while not run.finished:
        clock.advance(1000)
        run = timed.step(run)
    assert (run.reason, run.turns, run.elapsed) == ("timeout", 3, 12)


@pytest.mark.parametrize("state", ["assemble", "call_model", "dispatch", "check_controls"])
def test_no_transition_goes_on_after_the_deadline(state):
    assert fire(agent(middleware=[Timeout(5)]), state, ADD, elapsed=6).reason == "timeout"


def test_an_answer_that_is_already_proposed_stands():
    assert fire(agent(middleware=[Timeout(5)]), "check_controls", "42", elapsed=6).state == "done"


def test_a_late_result_changes_nothing(clock):
    release, returned = threading.Event(), threading.Event()

    def late() -> str:
        clock.advance(10)
        release.wait(30)
        returned.set()
        return "late"

    events = []
    run = agent(call("late"), tools=[late], middleware=[Timeout(5)], clock=clock).run(
        "Go.", on_event=events.append
    )
    saved = run.to_json()
    release.set()
    returned.wait(30)
    agent("The loop has run since.").run("Go.")
    assert (run.to_json(), type(events[-1]), errors(run)) == (saved, RunEnded, [True])


@pytest.mark.parametrize("stuck", [hang, ignore_cancellation])
def test_a_stuck_middleware_is_given_up_on_and_finished_work_survives(stuck, clock):
    async def wrap(step, call_next):
        run = await call_next(step)
        clock.advance(5)
        await stuck()
        return run

    for state, expected in [
        ("call_model", "Not run: the run halted (timeout)."),
        ("dispatch", "42"),
    ]:
        stack = [hooked(wrap=wrap, on={state}), Timeout(5)]
        events = []
        timed = agent(reply(ADD, tokens=(10, 5)), middleware=stack, clock=clock)
        run = timed.run("Go.", on_event=events.append)
        assert (run.reason, run.usage, results(run)) == ("timeout", Usage(10, 5), [expected])
        assert events[-1].run is run


def test_a_model_that_ignores_cancellation_is_given_up_on_and_charged(clock):
    async def stubborn(request):
        clock.advance(5)
        await ignore_cancellation()

    run = Agent(FunctionModel(stubborn), middleware=[Timeout(5)], clock=clock).run("Go.")
    assert (run.reason, run.usage.input_tokens > 0) == ("timeout", True)


def test_work_that_was_given_up_on_can_start_nothing_more(clock):
    ran, tried = [], threading.Event()

    def effect() -> None:
        ran.append(1)

    async def wrap(step, call_next):
        clock.advance(5)
        try:
            await hang()
        except asyncio.CancelledError:
            try:
                return await call_next(step)
            finally:
                tried.set()

    stack = [hooked(wrap=wrap), Timeout(5)]
    fire(agent(tools=[effect], middleware=stack, clock=clock), "dispatch", call("effect"))
    assert (tried.wait(30), ran) == (True, [])


def test_a_stuck_observer_does_not_hold_the_run():
    run = agent(ADD, tools=[add], middleware=[Timeout(0.05)]).run("Go.", on_event=lambda _: hang())
    assert run.reason == "timeout"


@pytest.mark.parametrize("start", ["agent.run('Go.')", "asyncio.run(agent.arun('Go.'))"])
def test_the_process_exits_although_a_sync_tool_never_returns(start):
    ended = python(f"""
        import asyncio, threading
        from statemachine_agent import Agent
        from statemachine_agent.middleware import Timeout
        from statemachine_agent.testing import ScriptedModel, call
        def stuck() -> None:
            threading.Event().wait()
        agent = Agent(ScriptedModel([call("stuck")]), [stuck], middleware=[Timeout(0.3)])
        print({start}.reason)
    """)
    assert (ended.stdout, ended.stderr, ended.returncode) == ("timeout\n", "", 0)


def test_a_slow_model_call_fails_at_its_own_limit_and_each_retry_gets_a_fresh_one(clock):
    async def slow_twice(request):
        await clock.sleep(100 if len(model.requests) < 3 else 1)
        return "At last."

    for order in (1, -1):
        model = FunctionModel(slow_twice)
        stack = [Timeout(60, model_call=5), Retry(backoff=0)][::order]
        run = Agent(model, middleware=stack, clock=clock).run("Go.")
        assert (run.answer, run.elapsed) == ("At last.", 11)


def test_a_slow_tool_call_fails_at_its_own_limit_and_the_run_goes_on(clock):
    async def slow(context: Context) -> None:
        left.append(context.time_left)
        await clock.sleep(100)

    left = []
    stack = [Timeout(tool_call=5)]
    run = agent(call("slow"), "Moving on.", tools=[slow], middleware=stack, clock=clock).run("Go.")
    assert (run.state, run.elapsed, left) == ("done", 5, [5])
    assert results(run)[0].startswith("Outcome unknown: the call timed out after 5 s")


def test_a_tool_that_ignores_its_own_limit_is_left_behind():
    stubborn = agent(tools=[ignore_cancellation], middleware=[Timeout(tool_call=0.01)])
    run = fire(stubborn, "dispatch", call("ignore_cancellation"))
    assert (run.state, errors(run)) == ("check_controls", [True])


def test_the_process_exits_although_an_async_tool_s_thread_never_returns():
    ended = python("""
        import asyncio, threading
        from statemachine_agent import Agent
        from statemachine_agent.middleware import Timeout
        from statemachine_agent.testing import FakeClock, ScriptedModel, call
        async def stuck() -> None:
            print(await asyncio.to_thread(sum, [1, 2]))
            await asyncio.to_thread(lambda: clock.advance(2) or threading.Event().wait())
        model, clock = ScriptedModel([call("stuck")]), FakeClock()
        print(Agent(model, [stuck], middleware=[Timeout(1)], clock=clock).run("Go.").reason)
    """)
    assert ended.stdout == "3\ntimeout\n"
