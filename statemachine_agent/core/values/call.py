"""The life of one tool call: its table, its record, and the only code that changes that record.

The record is a `Slot`. It is frozen, so each function here returns a changed copy, and checks the
change against the table. Once all the calls of a reply have their results, each record moves into
the transcript, as the `Story` of its result.

A middleware may enter a tool several times for one call, also with other arguments or another tool.
The record lists each attempt. Its `call` is the one that the result answers, and the attempts that
made that very call are its own. A tick is a number that orders the starts and ends of calls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal

import attrs
from msgspec import Struct
from msgspec.structs import replace

from .arguments import decode_arguments
from .message import Message, ToolCall
from .model import Reply
from .story import (
    ANY_APPROVAL,
    AttemptRecord,
    Decision,
    Judged,
    Need,
    Status,
    Story,
    SubRuns,
    WhyNotRun,
    decisions_up_to,
    roles_in_force,
)

AttemptOutcome = Literal["ok", "failed", "unknown"]
CallState = (
    Literal["asked", "waiting", "not_run", "answered", "running", "suspended"] | AttemptOutcome
)

MOVES: dict[tuple[CallState, CallState], str] = {
    ("asked", "waiting"): "it needs a decision",
    ("asked", "not_run"): "it is invalid or refused, or the run halts",
    ("asked", "answered"): "a middleware gives its result",
    ("asked", "running"): "the tool is entered",
    ("waiting", "asked"): "it is allowed, perhaps with other arguments",
    ("waiting", "not_run"): "it is denied, or the run halts",
    ("waiting", "answered"): "a person gives its result",
    ("running", "suspended"): "its sub-agent pauses",
    ("suspended", "running"): "the sub-agent goes on",
    ("suspended", "unknown"): "the run halts",
    ("running", "ok"): "the tool returns",
    ("running", "failed"): "the tool reports an error",
    # A timeout, a crash or a lost connection leaves open whether the tool did its work.
    ("running", "unknown"): "the tool is cut short",
    # Nothing leads from here to `not_run`: a further attempt that is refused changes nothing.
    ("ok", "running"): "another attempt",
    ("failed", "running"): "another attempt",
    ("unknown", "running"): "another attempt",
    # A halt or a crash can come while the result is on its way out through the middleware.
    ("ok", "unknown"): "its result is lost",
    ("failed", "unknown"): "its result is lost",
}
"""Every way from one state of a call to another, and when it is taken. A call starts as "asked"."""
OUTCOMES = [dest for source, dest in MOVES if source == "running" and dest != "suspended"]
"""The ways in which an attempt can end. A proof tries each of them for every call."""

UNKNOWN_OUTCOME = "Outcome unknown: {}. The call may have run; check before you repeat it."
_UNUSABLE = {
    "length": "Not run: your reply was cut off at the output limit. Send a shorter one.",
    "refusal": "Not run: the reply was a refusal.",
}
_NO_STORY, NOT_JUDGED = Story(), Judged()


class Slot(Struct, frozen=True, repr_omit_defaults=True):
    """One call of the newest reply, and how far it has got. `Run.batch` has one for each call."""

    call: ToolCall
    """The call, with any edit that was made to its arguments."""
    started: bool = False
    """Whether its tool was really entered."""
    result: Message | None = None
    """Its result, once it has one."""
    pending: bool = False
    """Whether it waits for a person's decision."""
    allowed: ToolCall | None = None
    """The call as a person last allowed it, if one did, until it has its result."""
    decision: Decision | None = None
    """The newest decision about it, if there is one. That lists any earlier ones."""
    pending_id: str = ""
    """The id that it has, or had, in `Run.pending`."""
    status: Status | None = None
    """How its tool ended, once the machine has given the call its result."""
    runs: SubRuns | None = None
    """The runs of the sub-agents that it has started."""
    is_reported: bool = False
    """Whether observers have been told of `decision`."""
    shown: ToolCall | None = None
    """The call as it was first pending, if `Run.edit_call` has changed it during the pause."""
    judged: Judged | None = None
    """Under a policy: the rule that refused the call or asked about it."""
    attempts: tuple[AttemptRecord, ...] = ()
    """Each time that its tool was entered. `Run.calls` gives these with their arguments."""
    why_not_run: WhyNotRun | None = None
    """Why it has a result although its tool was never entered."""
    needs: tuple[Need, ...] = ()
    """Whose decisions it still waits for, if a rule names a role or the user."""
    earlier_reported: int = 0
    """How many of the decisions before `decision` observers have been told of."""

    @property
    def outcome(self) -> Status:
        """How its tool has ended so far: "ok", "failed", "unknown" or "not_run"."""
        if self.status:
            return self.status
        if not self.started:  # It has attempts only if it was made to wait after them.
            return own_outcome(self.attempts)
        if self.result is None:
            return "unknown"
        if self.attempts:
            return own_outcome(self.attempts)
        return "failed" if self.result.is_error else "ok"

    @property
    def is_approved(self) -> bool:
        """Whether a person other than the user has allowed it, with the arguments of `allowed`."""
        return ANY_APPROVAL.is_met_by(roles_allowing(self))

    @property
    def sub_run_under_way(self) -> Any:
        """The `Run` of the call's sub-agent, until the call has its result; or None."""
        return self.runs.last if self.runs and self.result is None else None

    @property
    def is_open(self) -> bool:
        """Whether it has yet to run, and nothing holds it back."""
        return self.result is None and not self.started and not self.pending


# Reading the record.


def state_of(slot: Slot) -> CallState:
    """Where the call stands in `MOVES`."""
    if slot.pending:
        return "waiting"
    if not slot.started:
        if slot.result is None:
            return "asked"
        return "answered" if slot.why_not_run == "answered" else "not_run"
    if slot.result:
        return slot.status or slot.outcome
    if len(attempts := slot.attempts or attempts_of(slot)) == 1:
        return attempts[0].state
    if any(each.state == "running" for each in attempts):  # A middleware may make several at once.
        return "running"
    if attempts[-1].state == "suspended":
        return "suspended"
    return outcome_of_attempts([each for each in attempts if each.name is None] or attempts)


def attempts_of(slot: Slot) -> tuple[AttemptRecord, ...]:
    """The call's attempts, also for a plain transcript or an older format, which list none."""
    if slot.attempts or not slot.started:
        return slot.attempts
    judged = slot.judged or NOT_JUDGED
    earlier = [
        AttemptRecord(each.status, each.name, each.arguments, began=each.began, ended=each.ended)
        for each in judged.earlier
    ]
    state: Any = slot.outcome if slot.result else "running"
    return *earlier, AttemptRecord(state, began=judged.began, ended=judged.ended)


def outcome_of_attempts(attempts: Iterable[AttemptRecord]) -> AttemptOutcome:
    """How several attempts at one call ended. A failure hides no earlier success or doubt."""
    outcome: AttemptOutcome = "failed"
    for attempt in attempts:
        if attempt.state != "failed":
            outcome = "ok" if attempt.state == "ok" else "unknown"
    return outcome


def own_outcome(attempts: Sequence[AttemptRecord]) -> Status:
    """How the call's own attempts ended. One that has a `name` made some other call."""
    own = [each for each in attempts if each.name is None]
    return outcome_of_attempts(own) if own else "not_run"


def by_arguments(attempts: Iterable[AttemptRecord]) -> list[list[AttemptRecord]]:
    """The attempts, in groups that followed each other with the same tool and arguments."""
    return [list(group) for _, group in groupby(attempts, attrgetter("name", "arguments"))]


def call_of(slot: Slot, attempt: AttemptRecord) -> ToolCall:
    """The call as this attempt made it."""
    if attempt.name is None:
        return slot.call
    return slot.call.replace(name=attempt.name, arguments=attempt.arguments)


def has_given_result(slot: Slot) -> bool:
    """Whether it has a result that is no error, and that no tool gave, as one from a cache."""
    return slot.result is not None and not slot.result.is_error and slot.outcome == "not_run"


def roles_allowing(slot: Slot) -> frozenset[str]:
    """The roles in which people have allowed `slot.allowed`. Format 1 kept no decision for that."""
    return (roles_in_force(slot.decision) or frozenset([""])) if slot.allowed else frozenset()


def is_same_call(one: ToolCall, other: ToolCall) -> bool:
    """Whether two calls go to the same tool with the same arguments, whatever their ids."""
    return one is other or (one.name == other.name and one.arguments == other.arguments)


# Before the tool is entered.


def slots_for(reply: Reply, position: int) -> tuple[Slot, ...]:
    """A slot for each call of the reply that will stand at `position` in the history."""
    refusal, slots = _UNUSABLE.get(reply.stop), []
    for call in _with_unique_ids(reply.tool_calls, position):
        if refusal:
            slots.append(answered(Slot(call), refusal, is_error=True))
        elif isinstance(call.arguments, dict):
            slots.append(Slot(call))
        else:
            arguments = decode_arguments(call.arguments)
            slots.append(Slot(ToolCall(call.id, call.name, arguments, vendor=call.vendor)))
    return tuple(slots)


def edited(slot: Slot, arguments: Any, *, is_shown: bool = False) -> Slot:
    """The call gets other arguments. `is_shown` says that a person has seen the old ones."""
    shown = slot.shown or (slot.call if is_shown else None)
    if slot.needs and arguments != slot.call.arguments:
        # The question was about the old arguments, and so is any answer that has the old id.
        slot = replace(slot, needs=tuple(replace(each, text="") for each in slot.needs))
        slot = with_pending_id(slot, f"{slot.pending_id}+") if is_shown else slot
    return replace(_with_call(slot, slot.call.replace(arguments=arguments)), shown=shown)


def held(slot: Slot, keeps_decisions: bool = False) -> Slot:
    """The call waits for a decision. It drops any result, and keeps its attempts.

    It drops its decisions too, unless one was given in a role. The user's yes must not be lost
    because an `Approval` asks next.
    """
    # A call that waits for a second time gets a new id, or an old decision could reach it.
    waited_before = slot.pending_id and not slot.pending
    pending_id = f"{slot.pending_id}+" if waited_before else slot.pending_id
    asked = Slot(slot.call, pending_id=pending_id, runs=slot.runs, attempts=_closed_attempts(slot))
    if slot.allowed and (keeps_decisions or any(e.role for e in decisions_up_to(slot.decision))):
        asked = replace(slot, started=False, pending_id=pending_id, attempts=asked.attempts)
    return _checked(asked, replace(asked, pending=True))


def held_by_rule(slot: Slot, call: ToolCall, rule: str, needs: tuple[Need, ...], tick: int) -> Slot:
    """A rule makes the call wait for people, with the arguments that the rule saw."""
    is_as_allowed = bool(slot.allowed and is_same_call(slot.allowed, call))
    old = slot.judged or NOT_JUDGED
    others = dict.fromkeys(e for e in (*old.askers, *(n.rule for n in needs)) if e and e != rule)
    judged = Judged(asked_by=rule, asked_at=tick, totals=old.totals, also_asked_by=tuple(others))
    slot = held(_with_call(slot, call), keeps_decisions=is_as_allowed)
    needs = () if all(each.roles == ANY_APPROVAL.roles for each in needs) else needs
    return replace(slot, needs=needs, judged=judged)


def with_pending_id(slot: Slot, pending_id: str) -> Slot:
    return replace(slot, pending_id=pending_id)


def allowed(slot: Slot, arguments: dict[str, Any] | None, decision: Decision) -> Slot:
    """A person lets the call run, as it stands or with other arguments.

    It goes on waiting if it needs others too. After an edit it does not, since the rules must say
    whom the new arguments need.
    """
    shown = slot.shown or slot.call
    after = slot if arguments is None else edited(slot, arguments)
    needs = tuple(each for each in slot.needs if not each.is_met_by([decision.role]))
    if after.call != shown:
        edit = shown.arguments, deepcopy(after.call.arguments)
        decision, needs = attrs.evolve(decision, verdict="edited", edit=edit), ()
    others_saw_it = after.allowed is not None and is_same_call(after.allowed, after.call)
    after = _with_decision(after, decision, cancels_others=not others_saw_it)
    after = replace(after, pending=bool(needs), needs=needs, allowed=after.call, shown=None)
    return _checked(slot, after)


def denied(slot: Slot, decision: Decision) -> Slot:
    text = f"Not run: permission was denied. {decision.reason}".strip()
    return answered(slot, text, True, decision)


def decided_by_function(slot: Slot, verdict: object, by: str) -> Slot:
    if verdict is True:  # A person's earlier permission stays on record.
        return replace(slot, decision=slot.decision or Decision("allowed", by, is_automatic=True))
    reason = verdict if isinstance(verdict, str) else ""
    return denied(slot, Decision("denied", by, is_automatic=True, reason=reason))


def redacted(slot: Slot, redact: Callable[[str], str]) -> Slot:
    """The call with its result, and the reason of its denial, rewritten."""
    if slot.decision and slot.decision.reason:
        decision = attrs.evolve(slot.decision, reason=redact(slot.decision.reason))
        slot = replace(slot, decision=decision)
    result = slot.result and slot.result.replace(content=redact(slot.result.content))
    return replace(slot, result=result)


def reported(slot: Slot) -> Slot:
    """Observers have been told of the call's decision, if it has one."""
    return replace(slot, is_reported=True) if slot.decision else slot


def unreported(slot: Slot) -> tuple[Decision, ...]:
    """The decisions that observers have yet to be told of."""
    return () if slot.is_reported else decisions_up_to(slot.decision)[slot.earlier_reported :]


def refused_by_rule(slot: Slot, call: ToolCall, rule: str, tick: int) -> Slot:
    """A rule has refused an attempt. If it was the first, the record keeps what the rule saw."""
    judged = replace(slot.judged or NOT_JUDGED, refused_by=rule)
    slot = replace(slot, attempts=attempts_of(slot)) if slot.started else _with_call(slot, call)
    return replace(slot, judged=replace(judged, ended=tick))


def with_remarks(slot: Slot, new: Judged) -> Slot:
    """Add to the errors, the rules that only watch, and the totals that are kept with the call."""
    old = slot.judged or NOT_JUDGED
    watched = tuple(dict.fromkeys(old.would_refuse + new.would_refuse))
    judged = replace(old, errors=old.errors + new.errors, totals=old.totals + new.totals)
    return replace(slot, judged=replace(judged, would_refuse=watched, facts=new.facts))


# While it runs.


def attempt_began(slot: Slot, call: ToolCall, is_repeat: bool = False, tick: int = 0) -> Slot:
    """The tool is entered. `call` has the tool's name and the arguments that it really gets."""
    slot = slot if call is slot.call else _with_call(slot, call)
    attempt = AttemptRecord("running", None, None, is_repeat, tick)
    return _checked(slot, replace(slot, started=True, attempts=(*attempts_of(slot), attempt)))


def attempt_resumed(slot: Slot, call: ToolCall) -> Slot:
    """The sub-agent of `call` goes on. Its attempt becomes the newest one again."""
    attempts = list(attempts_of(slot := _with_call(slot, call)))
    index = max(i for i, each in enumerate(attempts) if call_of(slot, each).name == call.name)
    attempts.append(replace(attempts.pop(index), name=None, arguments=None))
    return attempt_moved(replace(slot, attempts=tuple(attempts)), -1, "running")


def attempt_moved(
    slot: Slot, index: int, state: AttemptOutcome | Literal["running", "suspended"]
) -> Slot:
    """The attempt with this index ends, or its sub-agent pauses or goes on."""
    attempts = list(attempts_of(slot))
    attempts[index] = replace(attempts[index], state=state, ended=0)
    return _checked(slot, replace(slot, attempts=tuple(attempts)))


def with_end_tick(slot: Slot, tick: int) -> Slot:
    """Note the tick at which the judges first learnt how the newest attempt had ended."""
    *earlier, newest = attempts_of(slot)
    return replace(slot, attempts=(*earlier, replace(newest, ended=newest.ended or tick)))


def with_sub_runs(slot: Slot, runs: SubRuns) -> Slot:
    return replace(slot, runs=runs)


def cut_short(slot: Slot) -> Slot:
    """Nobody will see the end of the attempts that are still under way, as after a crash."""
    return _checked(slot, replace(slot, attempts=_closed_attempts(slot)))


# Its result.


def credited_to(slot: Slot, call: ToolCall) -> Slot:
    """The result will answer `call`, although the newest attempt made another call."""
    slot = _with_call(slot, call)
    groups = by_arguments(slot.attempts)
    own = next((g for g in groups[::-1] if is_same_call(call_of(slot, g[0]), call)), None)
    attempts = [
        replace(each, name=None, arguments=None) if group is own else each
        for group in groups
        for each in group
    ]
    return replace(slot, attempts=tuple(attempts), started=own is not None)


def finished(slot: Slot, result: Message, why_not_run: WhyNotRun | None = None) -> Slot:
    """The call has come out of the middleware with this result."""
    ended = replace(
        slot, result=result, pending=False, allowed=None, attempts=_closed_attempts(slot)
    )
    if (status := own_outcome(ended.attempts)) != "not_run":
        return _checked(slot, replace(ended, status=status))
    why_not_run = why_not_run or ("refused" if result.is_error else "answered")
    return _checked(slot, replace(ended, status="not_run", why_not_run=why_not_run))


def abandoned(slot: Slot, cause: str, why_not_run: WhyNotRun = "skipped") -> Slot:
    """The call will never get a result of its own, so it gets an error that gives the cause."""
    if not slot.started:
        return finished(slot, slot.call.result(f"Not run: {cause}.", is_error=True), why_not_run)
    result = slot.call.result(UNKNOWN_OUTCOME.format(cause), is_error=True)
    after = replace(
        slot, result=result, status="unknown", allowed=None, attempts=_closed_attempts(slot)
    )
    return _checked(slot, after)


def answered(slot: Slot, content: str, is_error: bool, decision: Decision | None = None) -> Slot:
    """A person or a middleware gives the call its result, or rewrites the one that it has."""
    result = slot.call.result(content, is_error=is_error)
    slot = _with_decision(slot, decision) if decision else slot
    if slot.result:  # How its tool ended stays on record.
        status = slot.outcome if slot.started else slot.status
        result = result.replace(story=slot.result.story)  # So does the mark on a cut result.
        return replace(slot, result=result, status=status)
    why: WhyNotRun | None = None
    if slot.started:  # It was cut short. Only a result that is no error settles that doubt.
        slot = attempt_moved(slot, -1, "running")
        slot = attempt_moved(slot, -1, "unknown" if is_error else "ok")
    elif slot.decision and slot.decision.verdict == "denied":
        why = "denied"
    else:
        why = "refused" if is_error and not slot.pending else "answered"
    after = replace(slot, result=result, pending=False, allowed=None, needs=())
    return _checked(slot, replace(after, why_not_run=why))


def given_result_judged(slot: Slot, call: ToolCall, tick: int, rule: str, reason: str) -> Slot:
    """The judges have seen a result that no tool gave. If a `rule` refuses it, it is replaced."""
    judged = replace(slot.judged or NOT_JUDGED, refused_by=rule, ended=tick)
    slot = replace(_with_call(slot, call), judged=judged)
    if not rule:
        return slot
    result = slot.call.result(f"Not run: {reason}", is_error=True)
    return replace(slot, result=result, why_not_run="refused")


def with_substitute_result(slot: Slot, result: Message, decision: Decision | None) -> Slot:
    """For a fork or an audit: a call that ran is taken to have ended as this other result reads."""
    status: Status = "failed" if result.is_error else "ok"
    status = "not_run" if slot.outcome == "not_run" else status
    return replace(slot, result=result, status=status, decision=decision)


def replayed(slot: Slot, saved: Slot, result: Message | None) -> Slot:
    """For a replay: copy the saved call's attempts and verdicts, and use `result` if given."""
    if result:
        slot = replace(slot, result=result, pending=False, allowed=None)
    if slot.started != saved.started:
        return slot
    slot = replace(slot, call=saved.call, attempts=saved.attempts, why_not_run=saved.why_not_run)
    return replace(slot, runs=saved.runs, judged=saved.judged)


# In the transcript.


def to_message(slot: Slot, asked: ToolCall) -> Message:
    """The call's result, with the record as its story. `asked` is the call as the model wrote it.

    The usual call needs no story: it ran once, as it was written, and ended as its result reads.
    """
    result, status, attempts = slot.result, slot.outcome, slot.attempts
    assert result is not None
    if attempts == (AttemptRecord(status),):  # type: ignore[arg-type]
        attempts = ()
    is_changed = not is_same_call(slot.call, asked)
    cut_by = result.story.cut_by if result.story else ""
    has_more = attempts or slot.decision or slot.pending_id or slot.runs or slot.judged or cut_by
    if status == ("failed" if result.is_error else "ok") and not is_changed and not has_more:
        return result if result.story is None else result.replace(story=None)
    story = Story(
        status=status,
        name=slot.call.name if is_changed else None,
        arguments=slot.call.arguments if is_changed else None,
        decision=slot.decision,
        pending_id=slot.pending_id,
        runs=slot.runs,
        judged=slot.judged,
        attempts=attempts,
        why_not_run=slot.why_not_run,
        cut_by=cut_by,
    )
    return result.replace(story=story)


def from_message(result: Message, asked: ToolCall) -> Slot:
    """The record that `to_message` put into this result."""
    story = result.story or _NO_STORY
    status = story.status or ("failed" if result.is_error else "ok")
    return Slot(
        asked if story.name is None else asked.replace(name=story.name, arguments=story.arguments),
        started=status != "not_run",
        result=result,
        decision=story.decision,
        pending_id=story.pending_id,
        status=status,
        runs=story.runs,
        judged=story.judged,
        attempts=story.attempts,
        why_not_run=story.why_not_run,
    )


def _checked(before: Slot, after: Slot) -> Slot:
    """Give `after`. It is a bug if the table has no move that leads there from `before`."""
    source, dest = state_of(before), state_of(after)
    if source != dest and (source, dest) not in MOVES:
        raise RuntimeError(f"the call to {after.call.name} cannot go from {source} to {dest}")
    return after


def _with_decision(slot: Slot, decision: Decision, cancels_others: bool = False) -> Slot:
    earlier = tuple(
        attrs.evolve(each, earlier=(), is_cancelled=each.is_cancelled or cancels_others)
        for each in decisions_up_to(slot.decision)
    )
    return replace(
        slot,
        decision=attrs.evolve(decision, earlier=earlier),
        is_reported=False,
        earlier_reported=len(earlier) - len(unreported(slot)),
    )


def _with_call(slot: Slot, call: ToolCall) -> Slot:
    """The record with this tool and these arguments. Earlier attempts keep the ones they had."""
    old, attempts = slot.call, attempts_of(slot)
    if not is_same_call(old, call):
        attempts = tuple(
            each if each.name else replace(each, name=old.name, arguments=old.arguments)
            for each in attempts
        )
    call = call if call.id == old.id else call.replace(id=old.id)
    return replace(slot, call=call, attempts=attempts)


def _closed_attempts(slot: Slot) -> tuple[AttemptRecord, ...]:
    """The call's attempts, with an unknown outcome for any that has not ended."""
    attempts = attempts_of(slot)
    if len(attempts) == 1 and attempts[0].state in OUTCOMES:
        return attempts
    return tuple(e if e.state in OUTCOMES else replace(e, state="unknown") for e in attempts)


def _with_unique_ids(calls: Sequence[ToolCall], position: int) -> Iterable[ToolCall]:
    """The calls, with an id made up wherever a model left one out or used one twice."""
    if len(calls) == 1 and calls[0].id:
        return calls
    taken: set[str] = set()
    renamed = []
    for index, call in enumerate(calls):
        unique = call.id or f"call_{position}_{index}"
        while unique in taken:
            unique += f"_{index}"
        taken.add(unique)
        renamed.append(call if unique == call.id else call.replace(id=unique))
    return renamed
