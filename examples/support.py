"""A support agent that refunds only a verified customer's own order, and only once."""

from dataclasses import dataclass

from statemachine_agent import Agent, Model, Run
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.policy import (
    APPROVED,
    USER,
    Fact,
    Field,
    From,
    Policy,
    Require,
    Total,
    prove,
)
from statemachine_agent.testing import ScriptedModel, call


@dataclass
class Order:
    user_id: str
    euros: int


USERS = {"ann@example.com": "u1"}
ORDERS = {"A1": Order("u1", 40), "A2": Order("u1", 900), "B7": Order("u2", 25)}


def find_user(email: str) -> str:
    """Find a customer's id."""
    return USERS[email.casefold()]


def get_order(order_id: str) -> Order:
    """Look up an order."""
    return ORDERS[order_id]


def refund(order_id: str) -> str:
    """Pay an order back."""
    return f"Refunded {ORDERS[order_id].euros} euros."


verified = Fact("verified", after=find_user)
order = Fact("order", after=get_order, per="order_id", until=refund)
refunds, euros = Total("refunds", refund, per="order_id"), Field(order, "euros")


def is_theirs(order: Order, verified: str) -> bool:
    """The order must belong to the verified customer."""
    return order.user_id == verified


policy = Policy(
    Require(find_user, From("email", USER, key=str.casefold)),
    Require(get_order, verified),
    Require(refund, verified, order, refunds.at_most(1), is_theirs, name="own order, once"),
    Require(refund, APPROVED | euros.at_most(100), name="large", why="Staff check large refunds."),
)


def support(model: Model) -> Agent:
    return Agent(model, [find_user, get_order, refund], middleware=[MaxTurns(20), policy])


GOAL = "I am ann@example.com. Please refund A1 and B7."
SCRIPT = [
    call("refund", order_id="A1"),
    call("find_user", email="ann@example.com"),
    call("get_order", order_id="B7"),
    call("refund", order_id="B7"),
    call("get_order", order_id="A1"),
    call("refund", order_id="A1"),
    "A1 is refunded. B7 is not your order.",
]
agent = support(ScriptedModel(SCRIPT))


def main() -> Run:
    print(prove(agent, Require(refund, APPROVED | euros.at_most(500))))  # It follows from "large".
    print(prove(agent, Require(refund, APPROVED)))
    for each in (run := agent.run(GOAL)).calls():
        print(f"{each.call.name}: {each.result and each.result.content}")
    return run


if __name__ == "__main__":
    main()
