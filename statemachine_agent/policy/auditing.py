"""Applies rules to a transcript that is finished, and runs no tool."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import attrs

from statemachine_agent import Agent, Message, Run, Story

from .conditions import DONE
from .enforcing import Enforcing
from .policy import Policy
from .rejudging import Finding, Rejudging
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
        messages: A `Run`, `Message`s, or the message dicts of Chat Completions or Anthropic.
        failed: A function of a result's text that says whether its call failed. Chat Completions
            has no other way to mark that.
        deps: What a function of a rule gets as `context.deps`.

    Returns:
        The findings, in the order of the transcript.

    Raises:
        ValueError: A message cannot be read, or the agent has no policy and no phases.
    """
    return findings_from(0, policy, messages, failed, deps)


def findings_from(
    start: int,
    policy: Policy | Agent,
    messages: Run | Iterable[Any],
    failed: Callable[[str], object] | None = None,
    deps: Any = None,
) -> list[Finding]:
    """`audit`, of the messages from `start` on. Those before still set facts."""
    check_auditable(policy)
    run = messages if isinstance(messages, Run) else as_run(messages)
    if failed:
        run = run.replace(messages=[_as_failed(each, failed) for each in run.messages])
    rejudging = Rejudging(deps, answers_of=partial(_answers, is_run=isinstance(messages, Run)))
    if isinstance(policy, Agent):
        every = rejudging.of_tree(policy.program, run)
    else:
        every = rejudging.under([policy._rulebook(None)], run)
    return [e.finding for e in every if e.finding and e.place > start and e.end.status == "ok"]


def check_auditable(policy: Policy | Agent) -> None:
    """Raise `TypeError` or `ValueError` unless it has rules or phases, and they have no mistake."""
    if isinstance(policy, Enforcing):
        policy._rulebook(None)
    elif not isinstance(policy, Agent):
        raise TypeError(f"an audit takes a Policy or an Agent, not {policy!r}")
    elif not any(below.judging for _, below in policy.program.tree()):
        raise ValueError("the agent has no Policy and no Phases, so there is nothing to audit")


def _as_failed(message: Message, failed: Callable[[str], object]) -> Message:
    story = message.story or Story()
    if message.role != "tool" or story.status not in (None, "ok") or not failed(message.content):
        return message
    return message.replace(is_error=True, story=attrs.evolve(story, status="failed"))


def _answers(run: Run, is_run: bool) -> dict[int, str]:
    """Each answer that stood: the caller spoke next, or the transcript ends with it.

    Unlike a list of messages, a real run knows whether its last words were an answer.
    """
    answers: dict[int, str] = {}
    said: str | None = None
    messages: Sequence[Message] = run.messages
    for index, message in enumerate(messages):
        if message.role == "assistant":
            said = None if message.tool_calls else message.content or None
            finishing = {c.id: c.arguments for c in message.tool_calls if c.name == DONE}
            text = message.content
        elif message.role == "tool" and message.tool_call_id in finishing and not message.is_error:
            given = finishing[message.tool_call_id]
            answer = given.get("answer") if isinstance(given, dict) else None
            said = answer or text if isinstance(answer, str | None) else json.dumps(answer)
        elif message.role == "user":
            if said is not None and (message.story or Story()).author == "caller":
                answers[index] = said
            said = None
    last = run.answer if is_run else said
    return answers if last is None else answers | {len(messages): last}
