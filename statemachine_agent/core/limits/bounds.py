"""The ceilings that a middleware can declare. The machine enforces them in any stack order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, get_args

import attrs

from ..settings import check_amount
from ..values.errors import LimitReached
from ..values.model import Model, Usage, billing_of

Quantity = Literal["turns", "tokens", "dollars", "seconds", "model_seconds", "tool_seconds"]


@attrs.frozen
class Bound:
    """A ceiling that a middleware declares in its `bounds`, and that the machine enforces.

    Of several bounds on one quantity, the lowest applies.

    Raises:
        TypeError: `limit` is not a number, or is not a whole number of turns or tokens.
        ValueError: `quantity` is unknown, `limit` is negative or not finite, or a `reason` or
            `price` that the quantity needs is missing.
    """

    quantity: Quantity
    """What is limited.

    `"turns"`, `"tokens"`, `"dollars"` and `"seconds"` are totals of a run. `"model_seconds"` and
    `"tool_seconds"` limit a single call, which then fails without the bound halting the run.
    """
    limit: float
    """The most of the quantity that may be used."""
    reason: str = ""
    """The `reason` of a run that this bound halts. A bound on a single call needs none."""
    price: Callable[[Model, Usage], float] | None = attrs.field(default=None, kw_only=True)
    """Gives the cost in dollars of some usage on a model. A bound on dollars needs it."""

    def __attrs_post_init__(self) -> None:
        if self.quantity not in get_args(Quantity):
            raise ValueError(f"a bound is on one of {get_args(Quantity)}, not {self.quantity!r}")
        whole = self.quantity in ("turns", "tokens")
        check_amount(f"the limit on {self.quantity.replace('_', ' ')}", self.limit, whole=whole)
        if not self.reason and self.quantity not in ("model_seconds", "tool_seconds"):
            raise ValueError(f"a bound on {self.quantity} needs the reason to halt with")
        if self.quantity == "dollars" and self.price is None:
            raise ValueError("a bound on dollars needs price=")

    @property
    def setting(self) -> str:
        """The limit as a person writes it: "10", "10,000", "60 s" or "$0.5"."""
        number = f"{self.limit:,.10f}".rstrip("0").rstrip(".")
        if self.quantity == "dollars":
            return f"${number}"
        return f"{number} s" if self.quantity.endswith("seconds") else number

    def __str__(self) -> str:
        if self.quantity not in ("turns", "tokens"):
            return self.setting
        return f"{self.setting} {self.quantity[:-1] if self.limit == 1 else self.quantity}"

    def worst_case(self, model: Model, input_tokens: int, output_tokens: int) -> float:
        """Work out the most that one model call can take from a bound on tokens or dollars.

        Args:
            model: The model that would be called.
            input_tokens: The size of the request.
            output_tokens: The longest reply that it allows.

        Returns:
            The sum of the tokens or, if the bound has a `price`, their cost. The input is priced as
            plain input or as a cache write, whichever costs more.
        """
        if self.price is None:
            return input_tokens + output_tokens
        # The call may be billed at any of its tiers, with all of its input cached or none.
        billing = billing_of(model)
        plain = Usage(input_tokens, output_tokens, estimated_tokens=input_tokens + output_tokens)
        long = input_tokens if billing.caches_long else 0
        cached = attrs.evolve(plain, cache_write_tokens=input_tokens, long_cache_write_tokens=long)
        return max(
            self.price(model, attrs.evolve(usage, tier=tier))
            for usage in (plain, cached)
            for tier in billing.tiers
        )

    def reached(self) -> LimitReached:
        """Make the halt for a run that has got to this bound.

        Returns:
            A `Halt` to raise, with this bound's reason and a sentence that gives its limit.
        """
        return LimitReached(self.reason, f"The run reached its limit of {self}.")


def tightest(bounds: Iterable[Bound]) -> dict[str, Bound]:
    """The lowest bound on each quantity."""
    lowest: dict[str, Bound] = {}
    for bound in sorted(bounds, key=lambda bound: bound.limit):
        lowest.setdefault(bound.quantity, bound)
    return lowest


def lowered(bounds: Mapping[str, Bound], limits: Mapping[Quantity, float]) -> dict[str, Bound]:
    """`bounds` with the `limits` of `step.using` applied. A higher limit changes nothing."""
    result = dict(bounds)
    for quantity, limit in limits.items():
        if quantity not in bounds or quantity == "seconds":
            raise ValueError(
                f"limits= cannot lower {quantity!r}; it takes a quantity that the stack bounds, "
                "and for the run's time there is deadline="
            )
        bound = bounds[quantity]
        if limit < bound.limit:
            whole = quantity in ("turns", "tokens")
            result[quantity] = attrs.evolve(bound, limit=max(0, int(limit) if whole else limit))
    return result
