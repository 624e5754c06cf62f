"""Applies rules to a transcript that is finished, and runs no tool."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from statemachine_agent import Agent, Message, Run, Slot
from statemachine_agent.core.values.call import to_message, with_substitute_result
from statemachine_agent.core.values.dialogue import answers_in
from statemachine_agent.core.values.history import walk

from ..enforce.policy import Policy
from ..language.conditions import DONE
from ..language.holder import RuleHolder, rulebooks_of
from .rejudging import Finding, Rejudging, is_from_a_cache
from .transcripts import as_run


def audit(
    policy: Policy | Agent,
    messages: Run | Iterable[Any],
    failed: Callable[[str], object] | None = None,
    deps: Any = None,
) -> list[Finding]:
    """Find the successful calls of a transcript that a policy would have stopped.

    A call that is reported did happen, so it still sets and ends facts. Rules on "done" apply to
    each answer that the user was given.

    Args:
        policy: The policy. Or an agent, whose policies and phases then all apply. Pass the
            agent if several agents have this policy, and give its tools different names.
        messages: A `Run`, its messages, the message dicts of Chat Completions or Anthropic, or the
            items of OpenAI's Responses.
        failed: A function of a result's text that says whether its call failed. Chat Completions
            has no other way to mark that.
        deps: What a function of a rule gets as `context.deps`.

    Returns:
        The findings, in the order of the transcript.

    Raises:
        ValueError: A message cannot be read, or the agent has no policy and no phases.
    """
    return audit_from(0, policy, messages, failed, deps).findings


class Audited(NamedTuple):
    findings: list[Finding]
    calls: int
    """How many calls were read."""
    judged: int
    """How many successful calls and answers a rule or the phases applied to."""
    in_doubt: int
    """How many calls would be findings if they had succeeded, which the transcript leaves open."""
    uncalled: set[str]
    """The tools that have a rule, and that no call names."""


def audit_from(
    start: int,
    policy: Policy | Agent,
    messages: Run | Iterable[Any],
    failed: Callable[[str], object] | None = None,
    deps: Any = None,
) -> Audited:
    """`audit`, of the messages from `start` on. Those before still set facts."""
    check_auditable(policy)
    run = messages if isinstance(messages, Run) else as_run(messages)
    if failed:
        run = _with_failures(run, failed)
    rejudging = Rejudging(deps, answers_of=partial(_answers, is_run=isinstance(messages, Run)))
    if isinstance(policy, Agent):
        books = [book for _, below in policy.program.tree() for book in rulebooks_of(below)]
        every = rejudging.of_tree(policy.program, run)
    else:
        every = rejudging.under(books := [policy._rulebook(None)], run)
    new = [each for each in every if each.position > start]
    succeeded = [each for each in new if each.end.status == "ok" or is_from_a_cache(each.end)]

    def is_judged(name: str) -> bool:
        return any(b.of_tool(name).rules or (b.enforces_phases and name != DONE) for b in books)

    return Audited(
        [each.finding for each in succeeded if each.finding],
        calls=sum(each.end.call.name != DONE for each in new),
        judged=sum(is_judged(each.end.call.name) for each in succeeded),
        in_doubt=sum(each.end.status == "unknown" and bool(each.finding) for each in new),
        uncalled={name for b in books for rule in b.rules for name in rule.tools}
        - {e.end.call.name for e in new}
        - {DONE},
    )


def check_auditable(policy: Policy | Agent) -> None:
    """Raise `TypeError` or `ValueError` unless it has rules or phases, and they have no mistake."""
    if isinstance(policy, RuleHolder):
        policy._rulebook(None)
    elif not isinstance(policy, Agent):
        raise TypeError(f"an audit takes a Policy or an Agent, not {policy!r}")
    elif not any(below.judging for _, below in policy.program.tree()):
        raise ValueError("the agent has no Policy and no Phases, so there is nothing to audit")


def _with_failures(run: Run, failed: Callable[[str], object]) -> Run:
    """The run, in which each successful call whose text `failed` is true for has failed."""
    messages = []
    for node in walk(run.replace(batch=())):
        slot = node.item
        if node.depth == 0 and isinstance(slot, Message):
            messages.append(slot)
        elif node.depth == 0 and isinstance(slot, Slot) and slot.result and node.asked:
            if slot.outcome == "ok" and failed(slot.result.content):
                slot = with_substitute_result(
                    slot, slot.result.replace(is_error=True), slot.decision
                )
            messages.append(to_message(slot, node.asked))
    return run.replace(messages=messages)


def _answers(run: Run, is_run: bool) -> dict[int, str]:
    """Unlike a list of messages, a real run knows whether its last words were an answer."""
    answers, end = answers_in(run.messages), len(run.messages)
    if is_run:
        answers.pop(end, None)
    return answers if run.answer is None else answers | {end: run.answer}
