"""What each turn of a run spent, for the report and for `stats`."""

from __future__ import annotations

import attrs

from statemachine_agent import Run
from statemachine_agent.core.values.path import Attempt
from statemachine_agent.models.prices import list_price
from statemachine_agent.phrases import counted


@attrs.define
class Turn:
    step: int = 0
    """The number of transitions that the run had taken once this turn had its reply."""
    tokens: int = 0
    """Those of all its attempts, summaries and sub-agents."""
    seconds: float = 0
    dollars: float | None = 0
    """None if the price of any of its models is not known."""
    is_list_price: bool = False
    """Whether the cost was looked up afterwards, and not counted under a budget."""
    attempts: tuple[Attempt, ...] = ()
    """The attempts at its reply."""

    def __str__(self) -> str:
        parts = [*(each.model for each in self.attempts[-1:]), counted(self.tokens, "token")]
        if self.dollars is not None:
            parts.append(f"${self.dollars:.4g}" + " at list price" * self.is_list_price)
        return ", ".join(parts)


def turns_of(run: Run) -> dict[int, Turn]:
    """Each turn by the index of its reply. One that got no reply has the index -1."""
    turns: dict[int, Turn] = {}
    is_counted = bool(run.cost) or (run.outline is not None and "dollars" in run.outline.limits)
    turn, tokens, cost, replies = Turn(is_list_price=not is_counted), 0, 0.0, 0
    for step, hop in enumerate(run.path, 1):
        if turn.step and (hop.turns > replies or run.path[step - 2].checkpoint):
            turn = Turn(is_list_price=not is_counted)
        attempts = [each for exchange in hop.exchanges for each in exchange.attempts]
        if hop.turns > replies:
            turn.step, turns[hop.messages - 1] = step, turn
            turn.attempts = tuple(a for e in hop.exchanges if e.is_turn for a in e.attempts)
        turn.tokens += hop.tokens - tokens
        turn.seconds += hop.elapsed - (run.path[step - 2].elapsed if step > 1 else 0)
        more = (
            hop.cost - cost if is_counted else _list_price(attempts, hop.tokens - tokens, run, step)
        )
        turn.dollars = None if more is None or turn.dollars is None else turn.dollars + more
        tokens, cost, replies = hop.tokens, hop.cost, hop.turns
    return turns if turn.step or not turn.tokens else turns | {-1: turn}


def cost_of(run: Run) -> float | None:
    """What the run cost, as counted or at list prices; or None, if that is not known."""
    costs = [each.dollars for each in turns_of(run).values()]
    return None if None in costs else sum(filter(None, costs))


def _list_price(attempts: list[Attempt], tokens: int, run: Run, step: int) -> float | None:
    """The price of the tokens that the run spent in its transition number `step`."""
    if not tokens:
        return 0
    hop, start = run.path[step - 1], run.path[step - 2].messages if step > 1 else 0
    stories = [each.story for each in run.messages[start : hop.messages] if each.story]
    below = [each for runs in (hop.runs, *(s.runs for s in stories)) for each in runs or ()]
    # Tokens of no known model, as in format 1 or before a sub-agent's pause, have no known price.
    if sum(each.usage.total_tokens for each in (*attempts, *below)) != tokens:
        return None
    prices = [*(list_price(each.model, each.usage) for each in attempts), *map(cost_of, below)]
    return None if None in prices else sum(filter(None, prices))
