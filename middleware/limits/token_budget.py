"""A ceiling on tokens."""

from __future__ import annotations

from statemachine_agent import Bound

from .budget import Budget


class TokenBudget(Budget):
    """Limits a run's input and output tokens, retries, summaries and sub-agents included.

    Each request's output cap is lowered to what remains, and the run halts as `token_budget` when
    fewer than 16 tokens of reply would fit. The limit is exact if the model has `count_tokens`,
    obeys the cap and reports its usage. Otherwise it rests on a cautious estimate of the input.

    Args:
        tokens: The most tokens that the run may use.
        wrap_up: Keep enough back for one last turn, which asks for the best answer so far. The run
            still halts, but with that answer.

    Raises:
        TypeError: `tokens` is not a whole number.
        ValueError: `tokens` is negative.
    """

    def __init__(self, tokens: int, *, wrap_up: bool = False) -> None:
        super().__init__(Bound("tokens", tokens, "token_budget"), wrap_up)
