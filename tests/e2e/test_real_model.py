import pytest

from statemachine_agent import Agent, Message, ToolCall
from statemachine_agent.cli.trace import Trace
from statemachine_agent.middleware import DoneTool, MaxTurns, Timeout, TokenBudget, wrap_model
from statemachine_agent.models import AnthropicModel, OpenAIChatModel
from statemachine_agent.policy import Confirmed, Policy, Require
from statemachine_agent.stores import Conversation
from statemachine_agent.tools import calculator

from ..cast import results

pytestmark = pytest.mark.e2e


def worked(expression, value):
    calculate = ToolCall(f"a{value}", "calculator", {"expression": expression})
    done = ToolCall(f"b{value}", "done", {"answer": value})
    return [
        Message("user", f"What is {expression}?"),
        Message("assistant", "", [calculate]),
        calculate.result(value),
        Message("assistant", "", [done]),
        done.result("Answer received."),
    ]


# A model this small needs to see it done. After one example it often never calls `done`.
EXAMPLES = worked("15 * 4", "60") + worked("310 + 45", "355")


def solve(llama, expression, *limits, stream=True, adapter=OpenAIChatModel):
    """A run, whose usage is checked against the server's own counters."""
    model = adapter("smol", llama.url, stream=stream)
    stack = [Timeout(300), *limits, DoneTool()]
    agent = Agent(model, [calculator], "Use the calculator for sums.", stack, max_tokens=96)
    before = llama.counts()
    print(flush=True)
    run = agent.run(f"What is {expression}?", EXAMPLES, on_event=Trace())
    counted = tuple(now - then for now, then in zip(llama.counts(), before, strict=True))
    print(f"the server counted {counted[0]:,} in + {counted[1]:,} out", flush=True)
    assert (run.usage.input_tokens, run.usage.output_tokens) == counted
    return run


@pytest.mark.parametrize("adapter", [OpenAIChatModel, AnthropicModel])
@pytest.mark.parametrize(
    ("expression", "value", "stream"), [("123 * 456", "56088", True), ("987 + 654", "1641", False)]
)
def test_the_model_solves_a_sum_through_calculator_and_done(
    llama, expression, value, stream, adapter
):
    run = solve(llama, expression, MaxTurns(4), TokenBudget(10_000), stream=stream, adapter=adapter)
    assert (run.state, run.answer) == ("done", value)
    assert results(run)[4:] == [value, "Answer received."]


def test_a_limit_halts_it(llama):
    run = solve(llama, "42 * 17", MaxTurns(1))
    assert (run.state, run.reason, results(run)[4:]) == ("halted", "max_turns", ["714"])


# The run needs 1,214 tokens. Several of these make the cap cut a reply off.
@pytest.mark.parametrize("budget", [400, 825, 835, 900, 1150, 1205, 1212, 1222, 1250, 2000])
def test_the_server_s_own_counts_never_exceed_the_budget(llama, budget):
    run = solve(llama, "123 * 456", MaxTurns(4), TokenBudget(budget))
    assert run.usage.total_tokens <= budget
    assert run.reason == "token_budget" or run.answer == "56088"


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("budget", [560, 570, 1200])
def test_a_budget_that_the_server_counts_for_is_spent_exactly(llama, budget, stream):
    run = solve(llama, "123 * 456", TokenBudget(budget), stream=stream, adapter=AnthropicModel)
    assert (run.reason, run.usage.total_tokens) == ("token_budget", budget)
    assert run.messages[-1].is_error or not run.messages[-1].tool_call_id


def test_a_policy_refuses_the_models_call_and_the_run_goes_on(llama):
    def is_no_product(expression: str) -> bool:
        """The calculator may not multiply. Call done, and say so."""
        return "*" not in expression

    run = solve(llama, "123 * 456", MaxTurns(4), Policy(Require(calculator, is_no_product)))
    first = run.calls()[0]
    assert (first.status, first.refused_by) == ("not_run", "Require(calculator, is_no_product)")
    assert run.turns > 1
    assert run.state == "done" or run.reason == "max_turns"


def test_the_models_call_is_confirmed_in_a_conversation(llama, tmp_path):
    def describe(expression: str) -> str:
        return f"Shall I work out {expression}?"

    @wrap_model
    async def with_examples(step, request, call_next):
        return await call_next(step, request.replace(messages=[*EXAMPLES, *request.messages]))

    policy = Policy(Require(calculator, Confirmed(describe)))
    stack = [Timeout(300), MaxTurns(4), DoneTool(), with_examples, policy]
    model, chat = OpenAIChatModel("smol", llama.url), Conversation(tmp_path / "runs.db", "ann")
    agent = Agent(model, [calculator], "Use the calculator for sums.", stack, max_tokens=96)
    asking = chat.run(agent, "What is 123 * 456?", on_event=Trace())
    assert (asking.state, results(asking)) == ("paused", [])
    run = chat.run(agent, "Yes.", answering=[asking.questions[0].id], on_event=Trace())
    said = [each.content for each in run.dialogue()]
    assert said == ["What is 123 * 456?", "Shall I work out 123 * 456?", "Yes.", "56088"]


@pytest.mark.parametrize("choice", ["auto", "required", "calculator"])
def test_a_call_is_forced_where_the_model_would_have_answered(llama, choice):
    """llama.cpp lets a model write text before a forced call, and only forbids it to stop."""

    @wrap_model
    async def force(step, request, call_next):
        return await call_next(step, request.replace(tool_choice=choice))

    history = []
    for number in "12":
        added = ToolCall(f"c{number}", "calculator", {"expression": f"{number} + 0"})
        history += [Message("user", f"Add {number} + 0."), Message("assistant", "OK", [added])]
        history += [added.result(number), Message("assistant", "OK")]
        history += [Message("user", "Say OK."), Message("assistant", "OK")]
    stack = [Timeout(300), MaxTurns(1), force]
    # Kept from stopping, this model would otherwise invent a <tool_response>.
    options = {"logit_bias": [["response", False]]}
    model = OpenAIChatModel("smol", llama.url, server="local", options=options)
    agent = Agent(model, [calculator], "Be brief.", stack, max_tokens=48)
    run = agent.run("Say OK.", history, on_event=Trace())
    called = {each.call.name for each in run.calls()}
    assert called == (set() if choice == "auto" else {"calculator"})
