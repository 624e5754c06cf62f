"""The work of each state, at the centre of its middleware."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..values.message import Message
from ..values.run import Run
from .asking import ask
from .dispatching import run_open_calls
from .text_stream import ask_aloud

if TYPE_CHECKING:
    from .step import Step

EMPTY_REMINDER = "Your reply was empty. Call a tool, or give your answer."


async def assemble(step: Step) -> Run:
    """Append the feedback from the last turn, and set the request."""
    run, messages = step.run, step.run.messages
    if run.feedback:
        messages = messages.plus(*(Message("user", text) for text in run.feedback))
    request = step.agent._request(messages)
    return run.replace(messages=messages, request=request, reply=None, proposal=None, feedback=())


async def call_model(step: Step) -> Run:
    """Send the request, and append the reply."""
    run, request = step.run, step.request
    # Refused here as well as by its middleware, so that no route or order gets past the bound.
    if (turns := step.bounds.get("turns")) and run.turns >= turns.limit:
        raise turns.reached()
    reply = await (ask_aloud if step._scope.observers.listening else ask)(step, request, True)
    run = (run if run.request is request else run.replace(request=request)).with_reply(reply)
    if reply.stop == "length" and reply.capped_by:
        return run.halt(reply.capped_by, "The budget ran out in the middle of a reply.")
    return run


async def dispatch(step: Step) -> Run:
    """Answer the reply's calls. Where it has none, propose its text as the answer."""
    run, reply = step.run, step.run.reply
    if reply is None:
        return run
    if reply.stop == "refusal":
        return run.halt("refusal", f"The model refused. {reply.refusal or reply.text}".strip())
    if reply.tool_calls or reply.stop == "continue":
        run = await run_open_calls(step)
    elif reply.stop == "length":
        return run.halt("truncated", "The model's answer was cut off at the output cap.")
    elif reply.text.strip():
        run = run.propose(reply.text)
    elif run.empty_replies:
        return run.halt("empty_reply", "The model sent an empty reply, also after a reminder.")
    else:
        return run.tell(EMPTY_REMINDER).replace(empty_replies=1)
    return run.replace(empty_replies=0) if run.empty_replies else run


async def check_controls(step: Step) -> Run:
    """Nothing: this is where middleware judge the answer, and limits look at the totals."""
    return step.run


async def resume(step: Step) -> Run:
    """Lift the pause. The table then leads back to the state that the run left."""
    return step.run.replace(paused=False, detail=None)
