"""How a middleware judges a call just before its tool is entered, and an answer as the run ends.

`Policy` and `Phases` are built on this. A judge stands inside every `wrap_tool`, wherever its
middleware is in the stack, and it is asked about the calls of sub-agents too.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from .middleware import Middleware, Step
from .values.history import CallEvent
from .values.message import ToolCall
from .values.outline import RulesOutline
from .values.run import Run
from .values.story import Need, Status


class Touch(NamedTuple):
    """Something that a call reads or changes. Two calls whose touches clash go one at a time.

    `refund(order_id="A1")` might have `Touch("refunded", "A1", "sets")`. That clashes with a call
    that reads the same fact for A1. It does not clash with one for B2, or with one that only sets.
    """

    thing: Hashable
    key: Hashable = None
    """Which one it is, such as an order's id. None stands for every key."""
    way: str | None = None
    """Such as "reads". None clashes with every way, and with itself."""


_EVERY_KEY = object()


class Touched:
    """The touches of some calls, each with the number of its wave. A lookup takes constant time."""

    def __init__(self) -> None:
        self._highest: dict[Hashable, dict[str | None, dict[Hashable, int]]] = {}

    def add(self, touches: Iterable[Touch], number: int = 1) -> None:
        for thing, key, way in touches:
            by_key = self._highest.setdefault(thing, {}).setdefault(way, {})
            for each in (key, _EVERY_KEY):
                by_key[each] = max(number, by_key.get(each, 0))

    def clash(self, touches: Iterable[Touch]) -> int:
        """The highest number of a call that these clash with; or 0, if they clash with none."""
        highest = 0
        for thing, key, way in touches:
            for other_way, by_key in self._highest.get(thing, {}).items():
                if way is None or way != other_way:
                    keys = [_EVERY_KEY] if key is None else [key, None]
                    highest = max(highest, *(by_key.get(each, 0) for each in keys))
        return highest


def clashes(touches: Iterable[Touch], others: Iterable[Touch]) -> bool:
    touched = Touched()
    touched.add(others)
    return bool(touched.clash(touches))


def waves(calls: Iterable[list[Touch]]) -> list[list[int]]:
    """The indexes of the calls, in groups that may run together, one group after the other.

    Each call is in the first group that comes after all the earlier calls that it clashes with.
    """
    touched, groups = Touched(), list[list[int]]()
    for index, touches in enumerate(calls):
        after = touched.clash(touches)
        touched.add(touches, after + 1)
        if after == len(groups):
            groups.append([])
        groups[after].append(index)
    return groups


class Straggler(Struct, eq=False):
    """An attempt of this process that was given up, and whose tool is still running."""

    call: ToolCall
    run_ids: tuple[str, ...]
    """The id of its run, and those of the runs above that."""
    owner: object
    """The `Ticket` of its call."""
    work: set[Any]
    """The tasks, and the jobs on threads, that have yet to end."""


class Remarks(Struct):
    """What the judges have to say about a call or an answer, whether or not they refuse it."""

    errors: list[str] = []
    """Each exception that a function of a rule has raised, in words."""
    would_refuse: list[Refusal] = []
    """The refusals of rules that only watch."""
    totals: dict[str, str] = {}
    """What each total of a store came to without this call, by its name."""
    facts: dict[str, str] = {}
    """For a refusal: the phase and the facts that the rules read, in words."""
    reservations: list[Callable[[Status], None]] = []
    """For each amount that a judge has reserved: a blocking function, to be told the outcome."""


class Case(Struct, frozen=True):
    """What a judge is asked about."""

    step: Step
    """The step of the run that makes the call, which may be a sub-agent's."""
    call: ToolCall
    """The call with the arguments that it will get. An answer is a call to "done" with `answer`."""
    remarks: Remarks
    """For the judge to add to."""
    tick: int = 0
    """The moment of the question, among the starts and ends of the reply's calls."""
    is_own: bool = True
    """Whether the agent that has this judge made the call, and not one of its sub-agents."""
    is_answer: bool = False
    is_given: bool = False
    """Whether a middleware has given the call its result, so that its tool will not be entered."""
    roles: frozenset[str] = frozenset()
    """The roles in which people have allowed this very call, with these arguments."""
    confirmed: frozenset[str] | None = None
    """The lines of the questions that the user has said yes to. None stands for any question."""
    earlier: CallEvent | None = None
    """How the call's last attempt ended, if this is a further one. The judge must count it."""
    replaced_tick: int = 0
    """If this repeats an attempt that a crash cut short, that one's tick. It is not counted."""
    stragglers: Sequence[Straggler] = ()


class Refusal(NamedTuple):
    rule: str
    """The rule's name, for the record."""
    reason: str
    """What the model is told."""
    needs: tuple[Need, ...] = ()
    """The decisions that would lift it, if any would."""
    error: Exception | None = None
    """What a function of the rule raised, if one did."""


STILL_RUNNING = "an earlier call is still running"
"""The `rule` of a refusal that a straggler has caused."""
CUT_SHORT = "statemachine_agent.states_cut_short"
"""A note: the history's length at each crash that lost the runs of a custom state's agents."""


class Judge(Protocol):
    """It serves one call to `run` or `step`. It may keep state, and is used on one event loop."""

    def begin(self, run: Run) -> None:
        """Be told of the run that the next transition starts from."""

    def governs(self, tool_name: str, is_own: bool) -> bool:
        """Whether it may refuse a call to this tool, or learns anything from one."""

    def touches(self, call: ToolCall, is_own: bool) -> Iterable[Touch]:
        """What a call reads and changes. Its arguments may not be valid."""

    async def refusal(self, case: Case) -> Refusal | None:
        """Judge a call or an answer."""

    def follow(self, event: CallEvent) -> None:
        """Be told that a call has started or ended in this transition."""

    def amend(self, end: CallEvent) -> None:
        """Be told again of an attempt's end, which has since got its result."""

    def changes(self) -> Mapping[str, str]:
        """What this transition has changed, in words by name, for the run's path."""

    def close(self) -> None:
        """Be told that the call to `run` or `step` is over."""


class Judging(Middleware):
    """A middleware that judges. Each `program` below is the `Program` of its agent."""

    def _judge_for(self, program: Any, top: Run | None) -> Judge:
        """A new judge. For a sub-agent's run, `top` is the run that the caller started."""
        raise NotImplementedError

    def _outline(self, program: Any) -> RulesOutline:
        """Its rules as plain data, for diagrams and `check`."""
        raise NotImplementedError

    def _yes_checks(self, program: Any, tool_name: str) -> list[Callable[[str], object]]:
        """The functions that say whether a user's message confirms a call to this tool."""
        return []

    def _review(self, program: Any) -> tuple[list[str], list[str]]:
        """The findings and the notes that it adds to those of `check`."""
        return [], []
