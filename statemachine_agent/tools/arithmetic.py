"""A calculator that cannot run code, and cannot be made to run for long."""

from __future__ import annotations

import ast
import math
import operator
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

from statemachine_agent import ToolError, tool

MAX_LENGTH = 1000
MAX_DIGITS = 4000
"""Numbers are limited because arithmetic on huge ones holds the GIL, so no deadline can stop it."""


def _check_size(digits: float) -> None:
    if digits > MAX_DIGITS:
        raise OverflowError(f"the number would have more than {MAX_DIGITS} digits")


def _digits(number: float) -> float:
    return math.log10(abs(number)) if number else 0


def _power(base: float, exponent: float) -> Any:
    _check_size(_digits(base) * exponent)
    return base**exponent


def _product(left: float, right: float) -> float:
    _check_size(_digits(left) + _digits(right))
    return left * right


def _round(number: float, places: int = 0) -> float:
    _check_size(abs(places))
    return round(number, places)


_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _product,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FROM_MATH = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "floor", "ceil")
_FUNCTIONS = {"abs": abs, "min": min, "max": max, "round": _round, "pow": _power}
_FUNCTIONS |= {name: getattr(math, name) for name in _FROM_MATH}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Call, ast.Name, ast.Load, *_OPERATORS)
_SIGNS = str.maketrans({"^": "**", "\u00d7": "*", "\u00f7": "/", "\u2212": "-"})


@tool(repeatable=True)
def calculator(expression: str) -> str:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers, + - * / // % **, and functions such as sqrt, log and round.
    """
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is longer than {MAX_LENGTH} characters.")
    try:
        tree = ast.parse(expression.translate(_SIGNS).strip(), mode="eval").body
        for node in ast.walk(tree):
            is_number = isinstance(node, ast.Constant) and type(node.value) in (int, float)
            if not (is_number or isinstance(node, _SYNTAX)):
                raise ValueError("use only numbers, with no commas in them, and arithmetic")
        names = {"pi": math.pi, "e": math.e}
        value = SimpleEval(_OPERATORS, _FUNCTIONS, names).eval(expression, tree)
        if not (type(value) is int or (type(value) is float and math.isfinite(value))):
            raise ValueError("the result is not a finite real number")
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    except SyntaxError as error:
        raise ToolError(f"Cannot read {expression!r}: {error.msg}.") from error
    except (ArithmeticError, InvalidExpression, RecursionError, TypeError, ValueError) as error:
        raise ToolError(f"Cannot work out {expression!r}: {error}") from error
