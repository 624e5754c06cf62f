"""Agents with sub-agents. Their models keep no state, so any process can go on with a run."""

from statemachine_agent import Agent, ToolCall
from statemachine_agent.middleware import Approval, MaxTurns
from statemachine_agent.testing import FunctionModel, reply


def saying(*replies):
    """A model that gives these replies in order, and then repeats the last result as its answer."""

    def respond(request):
        turn = sum(message.role == "assistant" for message in request.messages)
        said = replies[turn] if turn < len(replies) else request.messages[-1].content
        return reply(*(said if isinstance(said, list) else [said]), tokens=(10, 5))

    return FunctionModel(respond)


def task(name):
    return ToolCall(f"to_{name}", name, {"task": "Do it."})


def clerk(paid, *amounts, middleware=()):
    """An agent that refunds each amount in a turn of its own, always under the id call_0."""

    def refund(amount: int) -> str:
        paid.append(amount)
        return f"Refunded {amount}."

    calls = [ToolCall("call_0", "refund", {"amount": amount}) for amount in amounts]
    return Agent(saying(*calls), [refund], middleware=[MaxTurns(9), *middleware])


def boss(*middleware, pauses=True, **agents):
    """An agent that runs these once, side by side."""
    tools = [each.as_tool(name, "Works.", pauses=pauses) for name, each in agents.items()]
    return Agent(saying(list(map(task, agents))), tools, middleware=[MaxTurns(3), *middleware])


def office(paid, *middleware, amounts=(5,)):
    """Three levels. The top one gates a refund that only the lowest can make."""
    return boss(Approval(["refund"]), *middleware, team=boss(clerk=clerk(paid, *amounts)))
