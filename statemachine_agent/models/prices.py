"""What a model's calls cost, in dollars."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import attrs

from statemachine_agent.core.settings import check_amount
from statemachine_agent.core.values.model import Billing, Model, Usage, billing_of, name_of
from statemachine_agent.extras import import_extra

_SHORT_WRITE, _LONG_WRITE = 1.25, 2
"""What Anthropic and OpenAI charge for a write to a cache, as a multiple of the input rate."""


class Prices:
    """A function from a model and its usage to dollars, for a `Bound` on dollars.

    What the server says that it billed comes first, and then the user's own rates. Any other model
    is looked up offline in genai-prices, by its provider, service tier and cache's lifetime.
    """

    def __init__(self, who: str, rates: Mapping[str, Sequence[float]] | None) -> None:
        if not isinstance(rates or {}, Mapping):
            raise TypeError(f"{who}: prices go by model, as in {{'my-model': (3, 15)}}")
        self._who, self._rates = who, dict(rates or {})
        for name, given in self._rates.items():
            if not isinstance(given, Sequence) or len(given) not in (2, 4):
                raise ValueError(f"{who}: the prices of {name!r} are (input, output)")
            for rate in given:
                check_amount(f"a price of {name!r}", rate)

    def __call__(self, model: Model, usage: Usage) -> float:
        """Raises `ValueError` for a model whose price is not known."""
        name, billing = name_of(model), billing_of(model)
        if usage.dollars is not None:
            return usage.dollars
        if not usage.by_model:
            return self._price(name, billing, usage)
        return sum(
            self._price_of_part(other or name, name, billing, attrs.evolve(part, tier=usage.tier))
            for other, part in usage.by_model.items()
        )

    def _price_of_part(self, name: str, asked: str, billing: Billing, usage: Usage) -> float:
        """Price the tokens of the model `name`, or use the rates of `asked` if it has no price.

        The call has been made by now, so raising an error would lose its reply.
        """
        try:
            return self._price(name, billing, usage)
        except (ValueError, ImportError) as error:
            warnings.warn(f"{error}; its tokens are charged as those of {asked!r}", stacklevel=1)
            return self._price(asked, billing, usage)

    def _price(self, name: str, billing: Billing, usage: Usage) -> float:
        read = min(usage.cached_tokens, usage.input_tokens)
        written = min(usage.cache_write_tokens, usage.input_tokens - read)
        long = min(usage.long_cache_write_tokens, written)
        # A cache write that a vendor has reported is charged for. A write in a reservation is only
        # an estimate, so it costs extra only if the model is known to use a cache.
        is_reported = billing.url and usage.estimated_tokens < usage.total_tokens
        pays_for_writes = billing.cache or is_reported
        write_multiples = (_SHORT_WRITE, _LONG_WRITE) if pays_for_writes else (1, 1)
        if rates := self._rates.get(name):
            fresh = usage.input_tokens - read - written
            counts = fresh, usage.output_tokens, read, written - long, long
            return (
                sum(n * rate for n, rate in zip(counts, _all(rates, write_multiples), strict=True))
                / 1e6
            )

        price = functools.partial(self._listed, name, billing, usage.tier, usage.input_tokens)
        listed = price(usage.output_tokens, read, written, long)
        if not (written and pays_for_writes):
            return listed
        # genai-prices has no rate for some cache writes, such as those for 12 hours, and uses a
        # lower one. So charge at least the usual multiple of the input rate.
        surcharge = (written - long) * (write_multiples[0] - 1) + long * (write_multiples[1] - 1)
        input_rate = price(0, 0, 0, 0) / usage.input_tokens
        return max(listed, price(usage.output_tokens, read, 0, 0) + surcharge * input_rate)

    def _listed(
        self,
        name: str,
        billing: Billing,
        tier: str,
        input_tokens: int,
        output_tokens: int,
        read: int,
        written: int,
        long: int,
    ) -> float:
        known = import_extra("genai_prices", "cost")
        counted = known.Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=long or None,
        )
        # OpenAI calls it a service tier, and Anthropic a speed.
        context = dict.fromkeys(("service_tier", "speed"), tier or billing.tiers[0])
        host = _host(known, billing)
        # With None as the provider, genai-prices infers the model's maker from its name. It cannot
        # do that for Bedrock's model names, so "aws" is tried too.
        for provider in (host, None) if host else (None, "aws"):
            with suppress(LookupError):
                price = known.calc_price(counted, name, provider_id=provider, price_context=context)
                if host and not provider:
                    warnings.warn(
                        f"{self._who}: no price is known for the model {name!r} at {host}, so its "
                        "maker's is used, which may be far lower; give yours with prices=",
                        stacklevel=1,
                    )
                return float(price.total_price)
        where = f" at {host}" if host else ""
        raise ValueError(
            f"{self._who}: no price is known for the model {name!r}{where}; give its dollars a "
            f"million tokens, as prices={{{name!r}: (input, output)}}"
        )


def list_price(name: str, usage: Usage) -> float | None:
    """What a model's maker asks for this usage; or None, if that is not known."""
    if not usage.total_tokens:
        return 0
    return Prices("", None)(_named(name), usage) if _has_price(name) else None


@functools.lru_cache(maxsize=1000)
def _has_price(name: str) -> bool:
    try:
        Prices("", None)(_named(name), Usage(1, 1))
    except (ValueError, ImportError):
        return False
    return True


def _named(name: str) -> Any:
    return SimpleNamespace(name=name)


def _all(rates: Sequence[float], writes: tuple[float, float]) -> tuple[float, ...]:
    """The rates of input, output, cache reads, short cache writes and long cache writes."""
    if len(rates) == 4:
        return (*rates, rates[3])
    given, output = rates
    return given, output, given, writes[0] * given, writes[1] * given


def _host(known: Any, billing: Billing) -> str | None:
    """The provider that serves the model; or None for an unknown one, such as a proxy."""
    if billing.provider:
        return billing.provider
    with suppress(LookupError):
        return str(known.data_snapshot.get_snapshot().find_provider(None, None, billing.url).id)
    return None
