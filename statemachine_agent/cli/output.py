"""What a command prints on stdout about a run."""

from __future__ import annotations

import json

import msgspec

from statemachine_agent import Run, ToolCall

from .terminal import say


def pending(run: Run) -> dict[str, ToolCall]:
    """Return the pending calls, by the names that `resume --allow` and `--deny` take.

    A name is the call's id, with `@TURN` added if the run has used that id before. Some servers use
    the same id in every reply, and repeating a `resume` command must not allow a later call that
    the user has not seen.
    """
    earlier = run.messages[run.goal_index : -1] if run.pending else ()
    used = {call.id for message in earlier for call in message.tool_calls}
    return {f"{c.id}@{run.turns}" if c.id in used else c.id: c for c in run.pending}


def print_result(run: Run, as_json: bool) -> None:
    if as_json:
        fields = {name: getattr(run, name) for name in ("id", "state", "reason", "detail")}
        fields |= {"answer": run.answer, "turns": run.turns, "elapsed": run.elapsed}
        fields["usage"] = msgspec.to_builtins(run.usage) | {"total_tokens": run.usage.total_tokens}
        fields["messages"] = list(run.messages)
        fields["pending"] = [
            {"id": name, "name": call.name, "arguments": call.arguments}
            for name, call in pending(run).items()
        ]
        say(json.dumps(msgspec.to_builtins(fields)), stderr=False)
    elif run.answer is not None:
        say(run.answer, stderr=False)
