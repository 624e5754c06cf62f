"""A ceiling on dollars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from statemachine_agent import Agent, Bound, Usage
from statemachine_agent.models.prices import Prices

from .budget import Budget


class CostBudget(Budget):
    """Limits what a run's model calls may cost, as `TokenBudget` limits their tokens.

    The run halts as `cost_budget`, and `run.cost` has the total. Prices are looked up offline in
    genai-prices (extra `cost`), by the model's name, its provider, its service tier and its cache's
    lifetime. Building an agent raises `ValueError` if one of its models has no price, or
    `ImportError` if the lookup is needed and the extra is missing.

    Args:
        dollars: The most that the run may spend.
        prices: Prices to add or override, in dollars per million tokens, by model name. Each is
            `(input, output)` or `(input, output, cache read, cache write)`. In the short form,
            cached tokens cost as much as other input, except that a write to Anthropic's cache
            costs 1.25 times that, or twice that if it is kept for an hour.
        wrap_up: Keep enough back for one last turn, which asks for the best answer so far.

    Raises:
        TypeError: `prices` is not a mapping, or an amount is not a number.
        ValueError: An amount is negative or not finite, or a model has neither two prices nor four.
    """

    def __init__(
        self,
        dollars: float,
        *,
        prices: Mapping[str, Sequence[float]] | None = None,
        wrap_up: bool = False,
    ) -> None:
        self._price = Prices("CostBudget", prices)
        super().__init__(Bound("dollars", dollars, "cost_budget", price=self._price), wrap_up)

    def validate(self, agent: Agent) -> None:
        for model in agent.models():
            self._price(model, Usage(1, 1))
