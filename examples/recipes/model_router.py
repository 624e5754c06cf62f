"""Starts with a cheap model, and hands the run to a strong one once a call has gone wrong."""

from statemachine_agent import Middleware, Model, NextModel, Reply, Request, Step


class Escalate(Middleware):
    """The agent's own model is the cheap one."""

    def __init__(self, strong: Model) -> None:
        self.strong = strong
        self.models = [strong]  # So that a `CostBudget` checks its price as the agent is built.

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        own_messages = step.run.messages[step.run.goal_index :]
        if step.is_turn and any(each.is_error for each in own_messages):
            step = step.using(model=self.strong)
        return await call_next(step, request)
