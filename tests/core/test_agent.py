import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from statemachine_agent import Agent, Machine, Message, Middleware, Model, Reply, ToolCall
from statemachine_agent.diagrams import export
from statemachine_agent.middleware import DoneTool, MaxTurns, Timeout, TokenBudget
from statemachine_agent.testing import FunctionModel, ScriptedModel, call, run_in

from ..cast import ADD, add, agent, endless, errors, fail, hooked, python, results, roles

ECHO = FunctionModel(lambda r: r.messages[0].content if len(r.messages) > 1 else ADD)


def test_stepping_gives_what_running_gives():
    stepper = agent(ADD, "42")
    run, states = stepper.start("Add."), []
    while not run.finished:
        states.append(run.state)
        run = stepper.step(run)
    whole = agent(ADD, "42").run("Add.")
    assert states == ["assemble", "call_model", "dispatch", "check_controls"] * 2
    assert (run.messages, run.usage, run.answer) == (whole.messages, whole.usage, "42")


def test_a_run_can_be_stepped_twice_and_neither_branch_sees_the_other():
    forking = agent("left", "right")
    before = forking.step(forking.start("Go."))
    left, right = forking.step(before), forking.step(before)
    assert [len(before.messages), left.messages[1].content, right.messages[1].content] == [
        1,
        "left",
        "right",
    ]


def test_one_agent_serves_many_runs_at_once():
    shared, goals = Agent(ECHO, [add], middleware=[MaxTurns(2)]), [str(n) for n in range(50)]

    async def together():
        return await asyncio.gather(*map(shared.arun, goals))

    assert [run.answer for run in asyncio.run(together())] == goals
    with ThreadPoolExecutor(8) as pool:
        assert [run.answer for run in pool.map(shared.run, goals)] == goals


def test_the_sync_form_works_inside_a_running_loop():
    async def notebook():
        return agent("Hello.").run("Hi.")

    assert asyncio.run(notebook()).answer == "Hello."


def test_the_sync_form_works_inside_an_async_tool_of_another_sync_run():
    async def nested() -> str:
        return agent("inner").run("Hi.").answer

    assert results(agent(call("nested"), "ok", tools=[nested]).run("Go.")) == ["inner"]


def test_sync_calls_share_one_event_loop():
    looper = Agent(FunctionModel(lambda _: str(id(asyncio.get_running_loop()))))
    assert looper.run("One.").answer == looper.run("Two.").answer


def test_context_variables_reach_a_sync_tool():
    user = contextvars.ContextVar("user")
    user.set("ada")

    def whoami() -> str:
        return user.get()

    assert results(agent(call("whoami"), "ok", tools=[whoami]).run("Go.")) == ["ada"]


def test_any_object_with_complete_is_a_model_and_a_sync_one_runs_on_a_thread():
    class Plain:
        def complete(self, request):
            return Reply(threading.current_thread().name)

    assert isinstance(Plain(), Model)
    assert Agent(Plain()).run("Hi.").answer == "agent-worker"


def test_a_run_with_no_limit_halts_after_200_transitions_and_says_what_to_add():
    run = endless().run("Go.")
    assert (run.reason, len(run.path), run.turns) == ("step_limit", 200, 50)
    assert "Add a limit" in run.detail


def test_an_answer_on_the_200th_transition_is_done():
    assert agent(*[ADD] * 49, "At last.").run("Go.").state == "done"


def test_a_limited_run_may_take_more_than_200_transitions():
    assert endless(MaxTurns(120)).run("Go.").turns == 120


def test_a_cache_that_spends_no_tokens_cannot_loop_for_ever_under_a_token_budget():
    async def cached(step, request, call_next):
        return Reply("", [ADD])

    assert endless(TokenBudget(100), hooked(wrap_model=cached)).run("Go.").reason == "step_limit"


def test_history_comes_before_the_goal_and_limits_start_afresh():
    first = agent(ADD, "42").run("Add.")
    second = agent("Yes.", middleware=[MaxTurns(1)]).run("Sure?", history=first.messages)
    assert second.messages[:4] == first.messages
    assert (second.goal, second.turns, second.state) == ("Sure?", 1, "done")


def test_an_unanswered_call_in_the_history_is_closed_and_not_run():
    calls = [ADD.replace(id="a"), ADD.replace(id="b")]
    history = [Message("user", "Add."), Message("assistant", "", calls), calls[1].result("7")]
    run = agent("ok").run("Go on.", history)
    assert roles(run) == ["user", "assistant", "tool", "tool", "user", "assistant"]
    assert results(run)[0].startswith("Outcome unknown")
    assert (results(run)[1], errors(run)) == ("7", [True, False])


def test_replace_keeps_the_rest_and_does_not_double_what_middleware_add():
    changed = agent(system="Be exact.", middleware=[DoneTool()]).replace(max_tokens=9)
    request = changed.step(changed.start("Go.")).request
    assert (request.max_tokens, len(request.tools), request.system.count("done tool")) == (9, 4, 1)


def untyped(a):
    return a


def sync_wrap(step, call_next):
    return call_next(step)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: agent(tools=[add, add]), "two tools are named 'add'"),
        (lambda: agent(tools=[untyped]), "tool 'untyped': parameter 'a' has no type annotation"),
        (lambda: agent(tools=add), "tools= takes a list"),
        (lambda: agent(tools=["add"]), "a tool is a function"),
        (lambda: agent(middleware=[DoneTool]), r"DoneTool is a class; pass an instance"),
        (lambda: agent(middleware=DoneTool()), "middleware= takes a list"),
        (lambda: agent(middleware=[add]), "is not a middleware"),
        (lambda: agent(middleware=[hooked(on={"dispach"})]), "'dispach'; did you mean 'dispatch'"),
        (lambda: agent(middleware=[hooked(on="dispatch")]), "on is a set of names"),
        (lambda: agent(middleware=[hooked(halts="rude")]), "halts is a set of names"),
        (lambda: agent(middleware=[hooked(wrap=sync_wrap)]), "wrap must be an `async def`"),
        (lambda: MaxTurns(-1), "limit on turns must be a whole number of 0 or more, not -1"),
        (lambda: MaxTurns(2.5), "whole number"),
        (lambda: TokenBudget("100"), "limit on tokens must be a whole number, not '100'"),
        (lambda: Timeout(float("nan")), "limit on seconds must be a number"),
        (lambda: agent(max_tokens=0), "max_tokens must be a whole number of 1 or more"),
        (lambda: Agent(object()), "complete"),
        (lambda: Agent(ScriptedModel), "complete"),
        (lambda: agent().run(" "), "the goal is empty"),
        (lambda: agent().run("Go.", dep=1), "no option 'dep'; did you mean 'deps'"),
        (lambda: agent().run("Go.", [{"role": "user"}]), r"history\[0\] is a dict"),
        (lambda: agent().run("Go.", [ToolCall("x", "add").result("1")]), "no such call"),
        (lambda: Message("system", "Hi."), r"Agent\(system="),
        (lambda: agent().step("Go."), "get one from start"),
        (lambda: agent().step(run_in("done")), "is done and cannot be stepped"),
        (lambda: agent().run(run_in("halted")), "is halted and cannot be stepped"),
        (lambda: agent().step(run_in("assemble").replace(state="plan")), "this agent lacks"),
    ],
)
def test_a_mistake_gets_an_error_that_names_it(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_a_middleware_with_no_hooks_changes_nothing():
    assert agent("Hi.", middleware=[Middleware()]).run("Go.").answer == "Hi."


def test_importing_loads_no_sdk_terminal_or_renderer_and_running_prints_nothing():
    ended = python("""
        import sys, statemachine_agent.middleware, statemachine_agent.models
        from statemachine_agent.testing import ScriptedModel
        statemachine_agent.Agent(ScriptedModel(["Hi."])).run("Go.")
        print({"openai", "anthropic", "click", "graphviz", "pytest"} & sys.modules.keys())
    """)
    assert (ended.stdout, ended.stderr) == ("set()\n", "")


def test_an_adapter_is_loaded_on_first_use():
    ended = python("""
        import sys, statemachine_agent
        print("statemachine_agent.models.adapter" in sys.modules)
        print(statemachine_agent.models.AnthropicModel.__name__)
    """)
    assert (ended.stdout, ended.stderr) == ("False\nAnthropicModel\n", "")


def test_a_timeout_on_a_clock_that_stands_still_does_not_loop_for_ever(clock):
    run = endless(Timeout(60), clock=clock).run("Go.")
    assert run.reason == "step_limit"
    assert "clock stands still" in run.detail


def test_a_sync_tool_that_was_quick_and_then_hangs_does_not_hold_the_loop(clock):
    release, returned = threading.Event(), []

    def fickle() -> None:
        if len(returned) == 49:
            clock.advance(2)
            release.wait(30)
        returned.append(1)

    model, stack = FunctionModel(lambda _: call("fickle")), [MaxTurns(50), Timeout(tool_call=1)]
    run = Agent(model, [fickle], middleware=stack, clock=clock).run("Go.")
    assert (errors(run), len(returned)) == ([False] * 49 + [True], 49)
    release.set()


def test_an_agent_refuses_a_change_that_it_would_not_heed():
    with pytest.raises(AttributeError, match=r"agent.replace\(middleware="):
        agent().middleware = ()
    with pytest.raises(TypeError, match=r"agent.replace\(tools="):
        agent().tools.register(print)


def test_a_middleware_s_tools_come_and_go_with_it():
    first = agent(tools=[add], middleware=[DoneTool()])
    more = first.replace(tools=[*first.tools, fail])
    assert [each.name for each in more.tools] == ["add", "fail", "done"]
    assert [each.name for each in more.replace(middleware=[]).tools] == ["add", "fail"]


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda: agent().run("Go.", stop=True), "takes a threading.Event"),
        (lambda: agent().run("Go.", history=agent().start("Go.")), "pass run.messages"),
        (lambda: agent(tools=[DoneTool()]), "put a middleware in middleware="),
        (lambda: agent(middleware=[hooked(wrap_model_call=print)]), "did you mean wrap_model"),
        (lambda: agent(machine=Machine), r"takes a Machine\(\)"),
        (lambda: export(agent(), agent().start("Go."), "x.dot"), r"export\(agent, path, run\)"),
    ],
)
def test_an_easy_slip_is_told_how_to_mend_it(slip, advice):
    with pytest.raises(TypeError, match=advice):
        slip()
