"""Tells the model, once, that 80% of its token budget is gone."""

from statemachine_agent import Next, Run, Step
from statemachine_agent.middleware import wrap


@wrap(on={"assemble"})
async def budget_notice(step: Step, call_next: Next) -> Run:
    budget, used = step.bounds.get("tokens"), step.run.usage.total_tokens
    if budget and used >= 0.8 * budget.limit and not step.notes.get("budget notice"):
        step.note("budget notice", True)
        step.tell(f"You have used {used:,} of {budget.limit:,.0f} tokens. Finish soon.")
    return await call_next(step)
