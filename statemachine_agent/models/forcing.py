"""Refuses a forced call or a strict tool before it is sent to a model that cannot give one.

Such a server answers with an error that is hard to read, or worse, ignores the field.
"""

from __future__ import annotations

import re

from statemachine_agent.core.settings import choices
from statemachine_agent.core.values.model import ModelError, Request

_CANNOT_BE_FORCED = re.compile(
    r"claude-((fable|mythos)-5[-.][12]|(opus|sonnet)-5[-.]5)(?!\d)|deepseek-reasoner"
)
_HAS_NO_STRICT_MODE = re.compile(r"claude-(3|(opus|sonnet)-4([-.]0|[-@]\d{8}|$))")


def is_forced(request: Request) -> bool:
    return request.tool_choice not in ("auto", "none")


def check_tool_choice(request: Request) -> None:
    """Raise `ModelError` if the request forces a call to a tool that it does not offer."""
    choice = request.tool_choice
    if is_forced(request) and not request.tools:
        raise ModelError(f"tool_choice is {choice!r}, and the request offers no tool")
    known = ["auto", "none", "required", *(each.name for each in request.tools)]
    if choice not in known:
        hint = choices(str(choice), known)
        raise ModelError(f"tool_choice is {choice!r}, which is no tool on offer; {hint}")


def check_model(request: Request, name: str) -> None:
    if _CANNOT_BE_FORCED.search(name):
        refuse_forced_call(request, name)
    if _HAS_NO_STRICT_MODE.search(name):
        refuse_strict_tools(request, name)


def refuse_forced_call(request: Request, who: str) -> None:
    if is_forced(request):
        raise ModelError(
            f"{who} cannot be made to call a tool, so tool_choice={request.tool_choice!r} was not "
            "sent; ask for the call in the prompt instead"
        )


def refuse_strict_tools(request: Request, who: str) -> None:
    for tool in request.tools:
        if tool.strict:
            raise ModelError(
                f"{who} has no strict mode, and the tool {tool.name!r} has strict=True; leave that "
                "out, since the arguments are validated in any case"
            )
