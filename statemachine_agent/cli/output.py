"""What a command prints on stdout about a run."""

from __future__ import annotations

import json

import msgspec

from statemachine_agent import Run
from statemachine_agent.core.values.saved import plain

from .terminal import say


def print_result(run: Run, as_json: bool) -> None:
    if as_json:
        fields = {name: getattr(run, name) for name in ("id", "state", "reason", "detail")}
        fields |= {"answer": run.answer, "turns": run.turns, "elapsed": run.elapsed}
        fields["usage"] = msgspec.to_builtins(run.usage) | {"total_tokens": run.usage.total_tokens}
        fields["messages"] = [
            {
                name: value
                for name, value in plain(message.replace(story=None)).items()
                if name != "story"
            }
            for message in run.messages
        ]
        fields["pending"] = [
            {"id": call.id, "name": call.name, "arguments": call.arguments} for call in run.pending
        ]
        if any(each.role for each in run.questions):
            fields["questions"] = [
                {"id": each.id, "role": each.role, "text": each.text} for each in run.questions
            ]
        say(json.dumps(msgspec.to_builtins(fields)), stderr=False)
    elif run.answer is not None:
        say(run.answer, stderr=False)
