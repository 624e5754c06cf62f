"""A run as a record's fields and entries, which docs/formats.md describes."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import is_not
from typing import Any

import attrs
import msgspec

from statemachine_agent import Agent, Message, Run, Slot
from statemachine_agent.core.values import saved
from statemachine_agent.core.values.saved import Follow, Refer

VERSION = 3
"""The format of both built-in stores."""

SUB_RUN = "sub-run "
"""How the name of a sub-agent's record begins."""

Entry = tuple[str, int, str]
"""A log's name, a position in it, and a value."""

# Fields of `Run` that can be long. Each is written only when it has changed.
_IN_FORMAT_1 = ("reply", "notes", "latest_text", "proposal", "feedback", "answer", "detail")
_SEPARATE_FIELDS = (*_IN_FORMAT_1, "partial_text", "outline", "marks")
_NOT_IN_HEAD = ("id", "messages", "path", "request", "batch", *_SEPARATE_FIELDS)
_HEAD = [field.name for field in attrs.fields(Run) if field.name not in _NOT_IN_HEAD]


def encode(value: object, refer: Refer | None = None) -> str:
    """The value as ASCII JSON."""
    with suppress(UnicodeEncodeError):
        if (
            data := msgspec.json.encode(value, enc_hook=partial(saved.plain_other, refer))
        ).isascii():
            return data.decode()
    # The standard encoder is slower, but it escapes what is not ASCII, lone surrogates included.
    return json.dumps(saved.plain(value, refer), separators=(",", ":"))


def holds(text: str, message: Message) -> bool:
    """Whether `text` is this message as it would be saved, in any format."""
    stored = msgspec.convert(json.loads(text) | {"story": None}, Message)
    return stored == message or encode(stored) == encode(message.replace(story=None))


def conversation_record(name: str) -> str:
    return f"conversation {hashlib.sha256(json.dumps(name).encode()).hexdigest()[:32]}"


def sub_run_record(parent: str, reply_index: int, call_id: str, run_id: str) -> str:
    """A tool may go on with one run in several calls, so each call has its own record of it."""
    place = json.dumps([parent, reply_index, call_id, run_id])
    return SUB_RUN + hashlib.sha256(place.encode()).hexdigest()[:32]


def changed_places(batch: tuple[Slot, ...], before: tuple[Slot, ...]) -> list[int]:
    """The indexes at which `batch` has a different slot object than `before`, or a new slot."""
    if batch is before:
        return []
    # Each save looks at every slot, and `index` does that twice as fast as a loop that counts.
    is_changed = list(map(is_not, batch, before))
    places, place = [], -1
    try:
        while True:
            places.append(place := is_changed.index(True, place + 1))
    except ValueError:
        return [*places, *range(len(before), len(batch))]


def changed_fields(
    run: Run, before: Run | None, places: Iterable[int], refer: Refer | None = None
) -> Iterator[tuple[str, str]]:
    """The run's fields that may differ from `before`'s. Values are frozen, so `is` tells that.

    `places` are those of the batch whose slots have changed.
    """
    head = {name: getattr(run, name) for name in _HEAD}
    sizes = {"messages": len(run.messages), "path": len(run.path), "batch": len(run.batch)}
    yield "head", encode(head | sizes | {"saved": time.time()})
    for name in _SEPARATE_FIELDS:
        if before is None or getattr(run, name) is not getattr(before, name):
            yield name, encode(getattr(run, name))
    for place in places:
        yield f"batch.{place}", encode(run.batch[place], refer)
    if before is not None and run.request is before.request:
        return
    request, old = run.request, before and before.request
    for name in ("system", "tools") if request else ():
        if not old or getattr(request, name) is not getattr(old, name):
            yield f"request.{name}", encode(getattr(request, name))
    bare = request and request.replace(system="", tools=())
    yield "request", encode(saved.plain_request(run.replace(request=bare)))


def new_entries(run: Run, messages: int, hops: int, refer: Refer | None = None) -> list[Entry]:
    """The log entries that the run has beyond its first `messages` messages and `hops` hops."""
    logs = (
        ("messages", run.messages.since(messages), messages),
        ("path", saved.without_unchanged_notes(run.path, hops), hops),
    )
    return [
        (name, place, encode(value, refer))
        for name, values, start in logs
        for place, value in enumerate(values, start)
    ]


def about(run: Run, **more: object) -> dict[str, str]:
    return {"about": encode({"goal": run.goal[:200], "started": time.time(), **more})}


def first_fields(run: Run, **more: object) -> dict[str, str]:
    """The record of a run that is saved before its first step."""
    return about(run, **more) | dict(changed_fields(run, None, range(len(run.batch))))


def outline(agent: Agent) -> dict[str, list[str]]:
    """The agent's states, edges and tools, by which `resume` can tell that the agent changed."""
    return {
        "states": sorted(state.name for state in agent.program.table.states),
        "edges": sorted({f"{edge.source} -> {edge.dest}" for edge in agent.program.table.edges}),
        "tools": sorted(
            f"{tool.name}({', '.join(sorted(tool.parameters.get('properties', ())))})"
            for tool in agent.tools.schemas
        ),
    }


def restore(
    run_id: str,
    fields: Mapping[str, str],
    messages: list[str],
    path: list[str],
    known: Run | None,
    follow: Follow,
) -> Run:
    """The run that these rows hold. `messages` and `path` are those that follow `known`'s."""
    apart = [name for name in _SEPARATE_FIELDS if name in fields or name in _IN_FORMAT_1]
    whole = json.loads(fields["head"]) | {name: json.loads(fields[name]) for name in apart}
    whole.setdefault("conversation", json.loads(fields.get("about", "{}")).get("conversation"))
    whole["batch"] = [json.loads(fields[f"batch.{place}"]) for place in range(whole["batch"])]
    if request := json.loads(fields["request"]):
        request |= {name: json.loads(fields[f"request.{name}"]) for name in ("system", "tools")}
    for name, values in (("messages", messages), ("path", path)):
        # A writer may have added entries since the head was read.
        wanted = whole[name] - (len(getattr(known, name)) if known else 0)
        if not 0 <= wanted <= len(values):
            raise ValueError(f"its {name} should have {whole[name]} entries")
        whole[name] = [json.loads(value) for value in values[:wanted]]
    return saved.restore(whole | {"id": run_id, "request": request}, known, follow)


def summary(run_id: str, head: str, about: str) -> dict[str, Any]:
    fields = json.loads(head)
    tokens = fields["usage"]["input_tokens"] + fields["usage"]["output_tokens"]
    known = {name: fields[name] for name in ("state", "reason", "turns", "elapsed", "saved")}
    return {"id": run_id, **known, "tokens": tokens, "conversation": None, **json.loads(about)}
