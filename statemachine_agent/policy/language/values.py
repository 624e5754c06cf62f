"""The values that rules compare: a tool's arguments as JSON, amounts, and the keys of facts."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Context, Decimal
from enum import Enum
from fractions import Fraction
from typing import Any
from uuid import UUID

import msgspec

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_MOMENT = re.compile(r"[0-9-]{10}T[0-9:.]+(Z|[+-][0-9:]{5})")
_KIND_BY_FORMAT: dict[str, type[UUID | Decimal]] = {"uuid": UUID, "decimal": Decimal}


def as_json_value(value: Any) -> Any:
    """An argument as the tool got it, such as a `UUID`, in its one JSON form."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    plain = msgspec.to_builtins(
        value, builtin_types=(Decimal,), enc_hook=_unwrapped, order="deterministic", str_keys=True
    )
    return json.loads(json.dumps(plain, default=_decimal_text))


def _unwrapped(value: Any) -> Any:
    if hasattr(value, "__pydantic_fields__"):
        return value.root if value.__pydantic_root_model__ else dict(value)
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    return list(value) if hasattr(value, "__iter__") and not isinstance(value, str) else str(value)


def _decimal_text(number: Decimal) -> str:
    """12.50 and 12.5 have one text. A huge exponent is not written out."""
    if not number.is_finite() or abs(number.adjusted()) > 100:
        return str(number)
    text = format(number, "f")
    return text.rstrip("0").removesuffix(".") if "." in text else text


def in_format(value: Any, formats: Iterable[str]) -> Any:
    """The value as a tool would get it, if that tool's schema gave it one of these formats.

    So a key has one form, although only some of a fact's tools type it, or a result holds it.
    """
    if isinstance(value, list):
        return [in_format(each, formats) for each in value]
    for kind in (_KIND_BY_FORMAT[each] for each in formats if each in _KIND_BY_FORMAT):
        with suppress(ValueError, ArithmeticError):
            return as_json_value(kind(str(value)))
    return value


def as_key(value: Any) -> Hashable:
    """A JSON value as a key. 7, 7.0 and "7" are one key, and so is one moment in two time zones."""
    if isinstance(value, dict):
        return frozenset((name, as_key(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(as_key, value))
    if isinstance(value, str) and _INTEGER.fullmatch(value):
        return int(value)
    if isinstance(value, str) and _MOMENT.fullmatch(value):
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    hash(value)
    return (bool, value) if isinstance(value, bool) else value


def key_as_text(key: Hashable) -> str:
    """One text for each key of `as_key`, which is the same in every process."""
    match key:
        case frozenset():
            return f"{{{', '.join(sorted(map(key_as_text, key)))}}}"
        case (kind, bool() as flag) if kind is bool:
            return json.dumps(flag)
        case tuple():
            return json.dumps(list(map(key_as_text, key)))
        case datetime():
            return key.astimezone(UTC).isoformat()
        case float() if key.is_integer():
            return str(int(key))
    return str(key)


def as_amount(value: object) -> Fraction | None:
    """A number exactly as it is written, so that 0.1 is a tenth; or None, if it is no number."""
    if isinstance(value, Fraction):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    number = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
    # A model could write 1e999999999, whose digits would fill the memory.
    is_usable = number.is_finite() and abs(int(number.as_tuple().exponent)) <= 400
    return Fraction(number) if is_usable else None


def comparable(value: object, is_decimal: bool = False) -> Hashable:
    """A text, a number or a bool, in a form that equals no value of another type; or else None.

    JSON has a `Decimal` as text, so `is_decimal` says to read a text as a number.
    """
    value = value.value if isinstance(value, Enum) else value
    if isinstance(value, str) and is_decimal:
        with suppress(ArithmeticError):
            return as_amount(Decimal(value))
    if isinstance(value, bool):
        return bool, value
    return value if isinstance(value, str) else as_amount(value)


def written_out(value: Hashable, grouping: str = "") -> str:
    """A value of `comparable` as JSON. With the `grouping` ",", a number reads 3,000."""
    if isinstance(value, Fraction):
        exact = Context(prec=2000).divide(Decimal(value.numerator), Decimal(value.denominator))
        return format(exact, f"{grouping}f")
    return json.dumps(value[1] if isinstance(value, tuple) else value, ensure_ascii=False)
