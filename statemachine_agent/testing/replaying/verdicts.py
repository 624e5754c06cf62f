"""Finds the first call of a saved run on which an agent's present rules decide otherwise."""

from __future__ import annotations

from typing import Any, NamedTuple

from statemachine_agent import Agent, Run
from statemachine_agent.core.judging import STILL_RUNNING
from statemachine_agent.core.values.history import CallEvent
from statemachine_agent.core.values.story import roles_in_force, was_edited
from statemachine_agent.middleware.context.shorten import CUT_NOTE
from statemachine_agent.policy import Finding
from statemachine_agent.policy.auditing.rejudging import (
    Rejudged,
    Rejudging,
    is_from_a_cache,
)


class OtherVerdict(NamedTuple):
    turn: int
    difference: str


def first_other_verdict(agent: Agent, saved: Run, deps: Any) -> OtherVerdict | None:
    """The first call on which the agent's present rules decide otherwise than in the saved run.

    The calls of sub-agents are covered too, in the order in which they really ran.
    """
    for each in Rejudging(deps, counts_approvals=False).of_tree(agent.program, saved):
        if each.position > saved.goal_index and (difference := _difference(each)):
            so_far = saved.messages[saved.goal_index : each.position]
            return OtherVerdict(sum(m.role == "assistant" for m in so_far), difference)
    return None


def _difference(judged: Rejudged) -> str | None:
    end, finding = judged.end, judged.finding
    name, refused_by, asked_by = end.call.name, end.judged.refused_by, end.judged.asked_by
    was_judged = end.status != "not_run" or refused_by or asked_by or is_from_a_cache(end)
    if refused_by == STILL_RUNNING or not was_judged:
        return None  # No rule had a say.
    asked = end.node.asked if end.node else None
    if asked_by and not refused_by and end.status == "not_run" and asked != end.call:
        return None  # It may have been edited while it waited, so that no rule saw it as it is.
    if finding is None and _may_be_rule_of_unknown_agent(judged, refused_by or asked_by):
        return None
    if refused_by:
        # A rule that asks for approval refuses the call if nobody can be asked. So a saved refusal
        # with that rule's reason is no difference.
        if end.status != "not_run" or (finding and (not finding.asks or _was_told(end, finding))):
            return None
        now = "would wait for approval" if finding else "would run"
        return f"{name} {now}, and in the saved run it was refused by {refused_by}"
    if finding is None:
        is_unasked = asked_by and not was_edited(end.decision)
        return f"{name} would run unasked, and in the saved run it waited" if is_unasked else None
    if not finding.asks:
        return f"{name} is refused by {finding.rule}, and in the saved run it was not"
    roles = roles_in_force(end.decision)
    has_all_decisions = all(need.is_met_by(roles) for need in finding._needs)
    was_denied = asked_by and end.status == "not_run"  # It then needed no more decisions.
    if not (has_all_decisions or was_denied):
        return f"{name} waits for approval under {finding.rule}, and in the saved run it did not"
    return None


def _was_told(end: CallEvent, finding: Finding) -> bool:
    """Whether the saved refusal gave the finding's reason.

    If its text was shortened, or a halt replaced it, only the rule's name can be compared.
    """
    told = end.result.content if end.result else ""
    if CUT_NOTE.search(told) or told.startswith("Not run: the run halted"):
        return str(finding.rule) == end.judged.refused_by
    return finding.reason in told


def _may_be_rule_of_unknown_agent(judged: Rejudged, rule: str) -> bool:
    """Whether `rule` may be a rule or a phase of a sub-agent that the replay cannot inspect.

    The replay does not know the rules of an agent that a tool's code or a custom state ran.
    """
    outline = judged.end.node.run.outline if judged.end.node else None
    return bool(rule and not judged.has_met_own_rules and outline and outline.rules)
