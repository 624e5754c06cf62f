"""What people are being asked about the calls that wait, and who may answer."""

from __future__ import annotations

import json
from typing import Literal

import attrs

from ..printable import printable
from .call import Slot
from .message import ToolCall
from .story import ANY_APPROVAL, USER_ROLE, Decision


@attrs.frozen
class Question:
    """What one person is asked about a call that waits. `Run.questions` gives these."""

    id: str
    """The id that the call has in `Run.pending`. Questions about one call share it."""
    call: ToolCall
    """The call, with the arguments that it would run with."""
    role: str
    """Who must answer: "user", a role such as "finance", or "" for anybody but the user."""
    text: str
    """The question. The program writes it from the call's arguments, and the model does not."""


def questions_about(slot: Slot) -> list[Question]:
    """The questions of a pending call. Nobody else is asked while it needs the user's own yes."""
    needs = slot.needs or (ANY_APPROVAL,)
    roles = list(dict.fromkeys(role for each in needs for role in each.roles))
    if any(each.roles == (USER_ROLE,) for each in needs):
        roles = [USER_ROLE]
    call = slot.call.replace(id=slot.pending_id or slot.call.id)
    plain = _plain_question(call, dict(pair for each in needs for pair in each.defaults))
    to_user = "\n".join(dict.fromkeys(e.text or plain for e in needs if USER_ROLE in e.roles))
    return [Question(call.id, call, r, to_user if r == USER_ROLE else plain) for r in roles]


def _plain_question(call: ToolCall, defaults: dict[str, str]) -> str:
    given = call.arguments if isinstance(call.arguments, dict) else {"arguments": call.arguments}
    shown = {k: json.dumps(v, ensure_ascii=False, default=str) for k, v in given.items()}
    shown |= {name: value for name, value in defaults.items() if name not in shown}
    each = (f"{name}={value}" for name, value in shown.items())
    return printable(f"Shall I run {call.name}({', '.join(each)})?")


def question_to_user(slot: Slot) -> str:
    """What the user is being asked about this call now; or the empty text."""
    return next((each.text for each in questions_about(slot) if each.role == USER_ROLE), "")


def decision_on(
    slot: Slot,
    verdict: Literal["allowed", "denied", "answered"],
    by: str,
    role: str = "",
    reason: str = "",
) -> Decision:
    """A person's decision on a pending call. Raises `ValueError` if their role is not asked for.

    To refuse a call, or to answer it, takes no role.
    """
    if not isinstance(role, str):
        raise TypeError(f'a role is text, such as "finance", and not {role!r}')
    decision = Decision(verdict, by, reason=reason, role=role, question=question_to_user(slot))
    asked = [each.role for each in questions_about(slot)]
    is_asked = role in asked or ("" in asked and role != USER_ROLE)
    if not is_asked and (role or verdict == "allowed"):
        waits_for = " and ".join(f"the role {r!r}" if r else "anybody but the user" for r in asked)
        given = f"not for {role!r}" if role else "and no role was given"
        call_id = slot.pending_id or slot.call.id
        raise ValueError(f"the call {call_id!r} to {slot.call.name} waits for {waits_for}, {given}")
    return decision
