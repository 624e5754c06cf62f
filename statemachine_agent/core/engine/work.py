"""The work of each standard state, which runs at the centre of its middleware."""

from __future__ import annotations

from copy import copy

from ..machine.table import State
from ..middleware import Next, Step
from ..values.message import Message
from ..values.pending import with_pending_ids
from ..values.run import FROM_USER, Run
from ..values.story import FROM_MIDDLEWARE, MID_RUN
from .dispatch import report_decisions, run_open_calls
from .model import ask
from .scope import scope_of

EMPTY_REMINDER = "Your reply was empty. Call a tool, or give your answer."


def work_of(state: State) -> Next:
    """The function that does a state's work: a custom state's own, or one of the four below."""
    if state.work:
        return state.work
    if state.builds_request:
        return assemble
    if state.counts_turn:
        return call_model
    return dispatch if state.runs_tools else check_controls


async def assemble(step: Step) -> Run:
    """Append the feedback from the last turn, and set the request."""
    scope = scope_of(step)
    run = scope.notepad.with_feedback(step.run)
    run = _with_feedback_appended(run) if run.feedback else run
    request = scope.program.request(run.messages, run.marks)
    return run.replace(request=request, reply=None, proposal=None)


def _with_feedback_appended(run: Run) -> Run:
    notes = copy(run.notes) if isinstance(run.notes, dict) else dict(run.notes)
    from_user = notes.pop(FROM_USER, ())
    told = (
        Message("user", text, story=MID_RUN if text in from_user else FROM_MIDDLEWARE)
        for text in run.feedback
    )
    run = run.replace(messages=run.messages.plus(*told), feedback=())
    return run.replace(notes=notes) if from_user else run


async def call_model(step: Step) -> Run:
    """Send the request, and append the reply."""
    run, request = step.run, step.request
    # `MaxTurns` checks this too. It is repeated here, so that no custom edge gets past the limit.
    if (turns := step.bounds.get("turns")) and run.turns >= turns.limit:
        raise turns.reached()
    reply = await ask(step, request, is_turn=True)
    if run.request is not request:  # A custom edge led here without `assemble`.
        run = run.replace(request=request)
    run = run.with_reply(reply)
    # Models write null for an argument that they mean to leave out. It is removed here, so that
    # gates and rules see the same arguments as the tool.
    for slot in run.batch:
        call, tool = slot.call, scope_of(step).program.tool_named.get(slot.call.name)
        if tool and (arguments := tool.mend(call.arguments)) is not call.arguments:
            run = run.edit_call(call.id, arguments)
    if reply.stop == "length" and reply.capped_by:
        detail = f"The budget ran out in the middle of a reply. {reply.renewal}"
        return run.halt(reply.capped_by, detail.strip())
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
        hint = "Thinking counts towards it too. To allow more, raise the agent's max_tokens."
        return run.halt("truncated", f"The model's answer was cut off at the output cap. {hint}")
    elif reply.text.strip():
        run = run.propose(reply.text)
    elif run.empty_replies:
        return run.halt("empty_reply", "The model sent an empty reply, also after a reminder.")
    else:
        return run.tell(EMPTY_REMINDER).replace(empty_replies=1)
    return run.replace(empty_replies=0) if run.empty_replies else run


async def check_controls(step: Step) -> Run:
    """Do nothing. This is where middleware judge the answer, and limits look at the totals."""
    return step.run


async def resume(step: Step) -> Run:
    """The work of `paused`. The table then leads back to the state that the run left."""
    return lift_pause(step)


def lift_pause(step: Step) -> Run:
    """The run without its pause. Observers are told what was decided while it waited."""
    # The ids that were shown are put on record, so that no later call is given one of them.
    step = step.using(run=with_pending_ids(step.run))
    return report_decisions(step).replace(paused=False, detail=None)


async def skip_work(step: Step) -> Run:
    """Do nothing, for a reopened run that had done this state's work before it halted.

    A reply that the halt kept from being dispatched must not count as an answer.
    """
    run = step.run
    if run.reply and scope_of(step).program.transitions[run.state].state.counts_turn:
        return run.replace(reply=run.reply.replace(stop="continue"))
    return run
