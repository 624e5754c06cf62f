"""The middleware of the random agents: every built-in one, and those that users write by hand."""

from queue import Queue

from opentelemetry.trace import NoOpTracerProvider

from statemachine_agent import ToolError
from statemachine_agent import middleware as m
from statemachine_agent.testing import FunctionModel

from .. import wrappers
from ..cast import hooked
from .random_tools import KEYED, TOOLS


def built_in(dice, folder):
    """A maker for each built-in middleware, by its name."""
    other_model = FunctionModel(lambda request: "A summary.")

    async def mostly(_):
        return dice.random() < 0.9

    async def some_tools(step):
        return [each.name for each in step.agent.tools if dice.random() < 0.9]

    def typed_meanwhile(step):
        inbox = Queue()
        if dice.random() < 0.2:
            inbox.put("I said so again.")
        return inbox

    async def prompt(step):
        return "Be kind."

    return {
        "Approval": lambda: m.Approval([dice.choice(TOOLS)], decide=dice.choice([None, mostly])),
        "CostBudget": lambda: m.CostBudget(100, prices={"function": (1, 1)}),
        "Diagram": lambda: m.Diagram(folder / "run.dot"),
        "DoneTool": m.DoneTool,
        "EventLog": lambda: m.EventLog(folder / "events.jsonl"),
        "Fallback": lambda: m.Fallback(other_model),
        "Guard": lambda: m.Guard(call=mostly, answer=mostly),
        "HistoryWindow": lambda: m.HistoryWindow(6),
        "Redact": lambda: m.Redact(lambda text: text.replace("Go", "Start")),
        "Inbox": lambda: m.Inbox(typed_meanwhile),
        "Lenient": m.Lenient,
        "MaxTurns": lambda: m.MaxTurns(dice.randint(3, 9), wrap_up=True),
        "RateLimit": lambda: m.RateLimit(10**6),
        "Retry": m.Retry,
        "SelectTools": lambda: m.SelectTools(some_tools),
        "Stack": lambda: m.Stack("careful", [m.Lenient(), m.ToolRetry(backoff=0)]),
        "StopRepeating": m.StopRepeating,
        "Summarize": lambda: m.Summarize(12, model=other_model),
        "SystemPrompt": lambda: m.SystemPrompt(prompt),
        "Timeout": lambda: m.Timeout(dice.choice([60.5, 400.5]), wrap_up=dice.random() < 0.5),
        "TokenBudget": lambda: m.TokenBudget(dice.choice([9000, 10**6]), wrap_up=True),
        "ToolCallLimit": lambda: m.ToolCallLimit(dice.randint(3, 20), per_tool=5),
        "ToolOutputLimit": lambda: m.ToolOutputLimit(100),
        "ToolRetry": lambda: m.ToolRetry(backoff=dice.choice([0, 1])),
        "Tracing": lambda: m.Tracing(tracer_provider=NoOpTracerProvider()),
    }


def by_hand(dice, keys):
    """Caches, retries and rewriters."""
    results = {}

    def cache_key(call):
        return call.name, str(call.arguments.get("key"))

    async def cache(step, call, call_next):
        if call.name not in TOOLS:
            return await call_next(step, call)
        if cache_key(call) not in results or dice.random() < 0.5:
            results[cache_key(call)] = await call_next(step, call)
        return results[cache_key(call)]

    async def cache_in_wrap(step, call_next):
        run = step.run
        for call in (each for each in run.open_calls if each.name in TOOLS):
            if dice.random() < 0.2:
                run = run.answer_call(call.id, '{"word": "other", "good": true, "big": true}')
        return await call_next(step.using(run=run))

    async def spoiler(step, call, call_next):
        result = await call_next(step, call)
        if call.name in TOOLS and dice.random() < 0.3:
            raise ToolError("That is an error.")
        return result

    async def with_other_key(step, call, call_next):
        if call.name in KEYED and dice.random() < 0.3:
            call = call.replace(arguments=call.arguments | {"key": keys.written_for(call.name)})
        return await call_next(step, call)

    async def with_a_remark(step, call, call_next):
        result = await call_next(step, call)
        return result.replace(content=f"{result.content} ") if call.name in TOOLS else result

    own = [cache, spoiler, with_other_key, with_a_remark]
    return [
        *map(wrappers.around_tool, own),
        hooked(wrap=cache_in_wrap, on={"dispatch"}),
        wrappers.retrying,
        wrappers.twice,
        wrappers.hedging,
        wrappers.with_new_id,
        wrappers.retrying_with(size=1),
    ]


def random_stack(dice, keys, folder):
    makers = dice.sample(list(built_in(dice, folder).values()), dice.randint(0, 5))
    cache, *_ = every = by_hand(dice, keys)
    own = dice.sample(every, dice.randint(0, 2))
    if cache in own and wrappers.hedging in own:
        own.remove(cache)  # Together they swap a tool's result for another, which rules trust.
    return [*(make() for make in makers), *own]
