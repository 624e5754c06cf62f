"""A handoff between two specialists, each with its own prompt, tools and model."""

from statemachine_agent import Agent, Run
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.policy import Fact, Phase, Phases, Policy, Require, prove
from statemachine_agent.testing import ScriptedModel, call


def check_line(number: str) -> str:
    """Test a customer's line."""
    return f"Line {number} was down for 3 days."


def give_credit(days: int) -> str:
    """Credit the customer for some days of service."""
    return f"Credited {days} days."


technician = Phase(
    "technician",
    [check_line],
    system="You find faults.",
    model=ScriptedModel([call("check_line", number="5550100"), call("go_to_billing")]),
    to="billing",
    description="Hand over to the technician, who finds faults.",
)
billing = Phase(
    "billing",
    [give_credit],
    system="You put bills right.",
    model=ScriptedModel([call("give_credit", days=3), "You have 3 days of credit."]),
    to="technician",
    description="Hand over to billing, who can give credit.",
)
checked = Fact("checked", after=check_line)

agent = Agent(
    ScriptedModel([]),  # It takes the turns of a phase that has no model.
    [check_line, give_credit],
    middleware=[
        MaxTurns(10),
        Phases(technician, billing),
        Policy(Require("go_to_billing", checked)),
    ],
)


def main() -> Run:
    # No rule says this. Only billing gives credit, and the way there needs a check of the line.
    print(prove(agent, Require(give_credit, checked)))
    run = agent.run("My line, 5550100, was down.")
    print(run.answer)
    return run


if __name__ == "__main__":
    main()
