"""The agents that made the samples of format 2 in `fixtures`, which go on with them here."""

from statemachine_agent import Agent, ToolError
from statemachine_agent.middleware import Approval, MaxTurns, Timeout
from statemachine_agent.policy import APPROVED, Fact, Policy, Require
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
