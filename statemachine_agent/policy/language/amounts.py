"""Conditions about values: an argument, a field of a result, or a total over calls.

They are data and not code, so a diagram shows their numbers, and a proof can compare those.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from inspect import iscoroutinefunction
from typing import Any, Literal, cast

from statemachine_agent import Context
from statemachine_agent.stores.address import Where, open_store
from statemachine_agent.stores.quota_account import PERIODS, check_keeps_accounts

from .conditions import Condition, Fact, ToolRefs, as_refs, leaves
from .values import as_amount, comparable, written_out

Comparison = Literal["at_most", "at_least", "is_in"]
Number = int | float | Decimal


class Compare(Condition):
    """What `at_most`, `at_least` and `is_in` give. `values` has one number, or all the choices."""

    def __init__(self, subject: Arg | Field | Total, how: Comparison, *values: object) -> None:
        who, read = f"{subject!r}.{how}", comparable if how == "is_in" else as_amount
        self.subject, self.how, self.values = subject, how, tuple(map(read, values))
        if not values:
            raise TypeError(f"{who} needs at least one value")
        for given, value in zip(values, self.values, strict=True):
            if value is None:
                kinds = "texts, numbers or bools, each by itself" if how == "is_in" else "a number"
                raise TypeError(f"{who} takes {kinds}, not {given!r}")

    @property
    def bound(self) -> Fraction:
        return cast(Fraction, self.values[0])

    @property
    def facts(self) -> tuple[Fact, ...]:  # type: ignore[override]
        return (self.subject.fact,) if isinstance(self.subject, Field) else ()

    def is_met_by(self, value: Hashable) -> bool:
        """`value` comes from `comparable`. A missing one, or one of the wrong type, fails."""
        if self.how == "is_in":
            return value in self.values
        if not isinstance(value, Fraction):
            return False
        return value <= self.bound if self.how == "at_most" else value >= self.bound

    def __repr__(self) -> str:
        return f"{self.subject!r}.{self.how}({', '.join(map(written_out, self.values))})"


class Comparable:
    """What `Arg` and `Field` share."""

    def at_most(self, bound: Number) -> Condition:
        """Require a number that is no higher than a bound.

        Args:
            bound: The highest number that passes.

        Returns:
            The condition.
        """
        return Compare(self, "at_most", bound)  # type: ignore[arg-type]

    def at_least(self, bound: Number) -> Condition:
        """Require a number that is no lower than a bound.

        Args:
            bound: The lowest number that passes.

        Returns:
            The condition.
        """
        return Compare(self, "at_least", bound)  # type: ignore[arg-type]

    def is_in(self, *choices: str | Number | Enum) -> Condition:
        """Require one of some values. The text "7" is not the number 7, and `True` is not 1.

        Args:
            *choices: The texts, numbers or bools that pass.

        Returns:
            The condition.
        """
        return Compare(self, "is_in", *choices)  # type: ignore[arg-type]


class Arg(Comparable):
    """An argument of the call, as its tool gets it: `Arg("euros").at_most(100)`.

    A value that is missing, or of the wrong type, meets no comparison.

    Args:
        name: The argument's name.

    Raises:
        TypeError: The name is not text.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f'Arg takes the name of an argument, as in Arg("euros"), not {name!r}')
        self.name = name

    def __repr__(self) -> str:
        return f'Arg("{self.name}")'


class Field(Comparable):
    """A field of the result that set a fact: `Field(order, "status").is_in("pending")`.

    It has a value only while the fact is true. A value that is missing, or of the wrong type, meets
    no comparison. A `Decimal` counts as a number only if the tool's return type names that field.

    Args:
        fact: The fact, whose tools return a JSON object.
        name: The field's name.

    Raises:
        TypeError: `fact` is no `Fact`, or the name is not text.
    """

    def __init__(self, fact: Fact, name: str) -> None:
        if not isinstance(fact, Fact) or not isinstance(name, str) or not name:
            raise TypeError('Field takes a fact and a name, as in Field(order, "euros")')
        self.fact, self.name, self._is_decimal = fact, name, False

    def __repr__(self) -> str:
        return f'Field({self.fact!r}, "{self.name}")'


class Total:
    """A sum over the calls to some tools, or a count of them.

    It covers the history and all sub-agents. It counts the calls that are running, that succeeded,
    or whose outcome is unknown. Sums are exact. A negative amount never lowers it.

    Args:
        name: Its name. Totals of one name in one store share their accounts.
        tools: The tools whose calls it counts.
        of: What to add up: the name of an argument, or a `Field`. Without it, each call counts 1.
        per: The name of an argument. There is then one total for each of its values.
        key: A function that makes two spellings of that value one, such as `str.upper`.
        store: A store, the path of a SQLite file, or a `postgresql://` URL. The total then holds
            across all conversations and processes. An amount is reserved before its tool is
            entered, and is released if the call is refused or fails. A crash leaves it counted.
        period: "hour", "day" or "month", in UTC, after which a stored total starts afresh.
        account: A function of the `Context` that says whose stored total it is, as in
            `lambda context: context.deps.customer`. Its result is taken as text.

    Raises:
        TypeError, ValueError: An argument is not valid.
        StoreError: The store cannot be opened, or lacks `swap_field`. A store that fails later
            stops the run with this error, before the tool is entered.
    """

    def __init__(
        self,
        name: str,
        tools: ToolRefs,
        *,
        of: str | Arg | Field | None = None,
        per: str | None = None,
        key: Callable[[Any], Hashable] | None = None,
        store: Where | None = None,
        period: Literal["hour", "day", "month"] | None = None,
        account: Callable[[Context[Any]], object] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise TypeError(f"a total's first argument is its name, not {name!r}")
        who = f"total {name!r}"
        self.name, self.tools = name, as_refs(tools, who)
        if not self.tools:
            raise ValueError(f"{who} names no tool, so it would count nothing")
        if not isinstance(of, str | Arg | Field | None):
            raise TypeError(f"{who}: of= is the name of an argument, or a Field, not {of!r}")
        if not isinstance(per, str | None):
            raise TypeError(f"{who}: per= is the name of one argument, not {per!r}")
        if key is not None and per is None:
            raise TypeError(f"{who}: key= normalises the value of per=, which is missing")
        if key is not None and (not callable(key) or iscoroutinefunction(key)):
            raise TypeError(f"{who}: key= is a plain function, not {key!r}")
        if period not in PERIODS:
            raise ValueError(f"{who}: period is 'hour', 'day', 'month' or None, not {period!r}")
        if account is not None and not callable(account):
            raise TypeError(f"{who}: account= is a function of the Context, not {account!r}")
        if store is None and (period or account):
            raise TypeError(f"{who}: period= and account= are about a store; add store=")
        self.of = Arg(of) if isinstance(of, str) else of
        self.per, self.key, self.period, self.account = per, key, period, account
        self.each = False  # Its keys are found like those of a fact without this option.
        self.store = None if store is None else open_store(store)
        if self.store:
            check_keeps_accounts(self.store, "Total")

    def at_most(self, bound: Number) -> Condition:
        """Require that the total, with the call that is being judged, is no higher than a bound.

        Args:
            bound: The highest total that passes. A call whose amount is negative never does.

        Returns:
            The condition.
        """
        return Compare(self, "at_most", bound)

    def __repr__(self) -> str:
        return self.name


def totals_in(*conditions: Condition) -> list[Total]:
    subjects = (each.subject for each in leaves(*conditions) if isinstance(each, Compare))
    return list(dict.fromkeys(each for each in subjects if isinstance(each, Total)))
