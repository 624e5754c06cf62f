"""The agents that made the samples of formats 2 and 3 in `fixtures`, which go on with them here."""

from statemachine_agent import Agent, ToolError
from statemachine_agent.middleware import Approval, MaxTurns, Timeout, wrap_tool
from statemachine_agent.policy import (
    APPROVED,
    Approved,
    Arg,
    Confirmed,
    Fact,
    Policy,
    Require,
    Total,
)
from statemachine_agent.stores import Save
from statemachine_agent.testing import FakeClock, call

from .cast import hooked
from .trees import saying, task


def bank(paid, *middleware):
    """It retries under another key, is refused, is denied, and then waits in a sub-agent."""
    clock = FakeClock()

    async def refund(order_id: str) -> str:
        if order_id == "slow":
            await clock.sleep(100)
        if order_id.islower():
            raise ToolError("No such order.")
        paid.append(order_id)
        return f"Refunded {order_id}."

    async def close() -> str:
        return "Closed."

    async def in_capitals(step, made, call_next):
        try:
            return await call_next(step, made)
        except ToolError:
            if made.arguments != {"order_id": "a1"}:
                raise
            return await call_next(step, made.replace(arguments={"order_id": "A1"}))

    def refunds(*orders):
        return [call("refund", order_id=each).replace(id=f"r{n}") for n, each in enumerate(orders)]

    closing = call("close").replace(id="c")
    clerk = Agent(saying(refunds("C3"), closing), [refund, close], clock=clock)
    once = Require(refund, ~Fact("refunded", after=refund, per="order_id"))
    stack = [
        MaxTurns(9),
        Timeout(tool_call=50),
        Approval(when=lambda made: made.arguments == {"order_id": "B2"}, decide=lambda _: "No."),
        hooked(wrap_tool=in_capitals),
        Policy(once, Require(close, APPROVED)),
    ]
    script = refunds("a1", "slow", "B2"), refunds("A1"), task("clerk"), refunds("slow", "C3", "D4")
    tools = [refund, clerk.as_tool("clerk", "Works.", pauses=True)]
    return Agent(saying(*script), tools, middleware=[*stack, *middleware], clock=clock)


def late(*middleware):
    """Its first call uses up the time, so the second never starts."""
    clock = FakeClock()

    async def nap() -> None:
        await clock.sleep(100)

    model = saying([call("nap").replace(id=each) for each in "ab"])
    stack = [Timeout(50), *middleware]
    return Agent(model, [nap], middleware=stack, clock=clock, max_concurrent_calls=1)


def shop(paid, store):
    """It has a stored total, a rule that watches, a lasting note, and calls that need people."""

    async def refund(order_id: str, euros: float) -> str:
        paid.append((order_id, euros))
        return f"Refunded {order_id}."

    async def count(step, made, call_next):
        step.note("entered", step.notes.get("entered", 0) + 1, lasting=True)
        return await call_next(step, made)

    total = Total("paid", refund, of="euros", store=store)
    policy = Policy(
        Require(refund, Confirmed(), Approved("finance") | Arg("euros").at_most(100)),
        Require(refund, total.at_most(500), name="cap"),
        Require(refund, Arg("euros").at_most(10), name="small", enforce=False),
    )
    refunds = [("A1", 40.1), ("B2", 480), ("B2", 450), ("C3", 60)]
    a1, over, b2, c3 = (call("refund", order_id=order, euros=euros) for order, euros in refunds)
    model = saying(a1, "A1 is refunded.", over, b2, c3)
    stack = [MaxTurns(9), wrap_tool(count), policy, Save(store)]
    return Agent(model, [refund], middleware=stack)
