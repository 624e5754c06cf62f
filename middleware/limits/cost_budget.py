"""A ceiling on dollars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from statemachine_agent import Agent, Bound, Model, Usage, name_of
from statemachine_agent.core.extras import import_extra
from statemachine_agent.core.settings import check_amount

from .budget import Budget


class CostBudget(Budget):
    """Limits what a run's model calls may cost, as `TokenBudget` limits their tokens.

    The run halts as `cost_budget`, and `run.cost` has the total. Prices are looked up offline, by
    the model's `name`, in genai-prices (extra `cost`). Building an agent raises `ValueError` if one
    of its models has no price, or `ImportError` if the lookup is needed and the extra is missing.

    Args:
        dollars: The most that the run may spend.
        prices: Prices to add or override, in dollars per million tokens, by model name. Each is
            `(input, output)` or `(input, output, cache read, cache write)`. In the short form,
            cached tokens cost as much as other input.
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
        if not isinstance(prices or {}, Mapping):
            raise TypeError("CostBudget: prices go by model, as in {'my-model': (3, 15)}")
        self._prices = dict(prices or {})
        for name, rates in self._prices.items():
            if not isinstance(rates, Sequence) or len(rates) not in (2, 4):
                raise ValueError(f"CostBudget: the prices of {name!r} are (input, output)")
            for rate in rates:
                check_amount(f"a price of {name!r}", rate)
        super().__init__(Bound("dollars", dollars, "cost_budget", price=self._price), wrap_up)

    def validate(self, agent: Agent) -> None:
        for model in agent.models():
            self._price(model, Usage(1, 1))

    def _price(self, model: Model, usage: Usage) -> float:
        name = name_of(model)
        read = min(usage.cached_tokens, usage.input_tokens)
        written = min(usage.cache_write_tokens, usage.input_tokens - read)
        if rates := self._prices.get(name):
            counts = usage.input_tokens - read - written, usage.output_tokens, read, written
            # Without cache prices, cache reads and writes cost as much as other input.
            rates = (*rates, rates[0], rates[0])[:4]
            return sum(count * rate for count, rate in zip(counts, rates, strict=True)) / 1e6
        known = import_extra("genai_prices", "cost")
        counted = known.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
        try:
            return float(known.calc_price(counted, name).total_price)
        except LookupError:
            raise ValueError(
                f"CostBudget: no price is known for the model {name!r}; give its dollars a "
                f"million tokens, as prices={{{name!r}: (input, output)}}"
            ) from None
