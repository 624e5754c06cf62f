"""A ceiling on tokens."""

from __future__ import annotations

from statemachine_agent import Bound

from .budget import Budget


class TokenBudget(Budget):
    """A ceiling on input and output tokens, of every model call that the run causes.

    Each request's output cap is lowered to what remains, and the run halts as `token_budget`
    when fewer than 16 tokens of reply would fit. With `wrap_up`, enough is kept back for one
    last turn, which asks for the best answer so far.
    """

    def __init__(self, tokens: int, *, wrap_up: bool = False) -> None:
        super().__init__(Bound("tokens", tokens, "token_budget"), wrap_up)
