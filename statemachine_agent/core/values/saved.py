"""A run's JSON form, which docs/formats.md describes."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, get_args

import attrs
import msgspec
from msgspec import structs

from ..settings import check_amount
from .log import Log
from .marks import marked
from .message import Message
from .path import Hop
from .run import Run
from .story import SubRuns

FORMAT = "statemachine-agent/run"
VERSION = 3
"""Each version only adds fields, whose defaults are what the older ones meant."""
_REQUIRED = ("id", "state", "messages", "turns", "usage", "elapsed")
_SLACK = 64
"""How much further back than a request's own length `_spans` looks for its messages."""

Refer = Callable[[Run], dict[str, str] | None]
"""Gives what to write in place of a sub-agent's run that is kept elsewhere; or else None."""
Follow = Callable[[dict[str, str]], Run]
"""Gives the run that such a reference stands for."""


def dump(run: Run) -> str:
    # The standard encoder, because it escapes lone surrogates where msgspec's refuses them.
    return json.dumps({"format": FORMAT, "version": VERSION, **_plain_run(run)})


def _plain_run(run: Run) -> dict[str, Any]:
    path = Log(without_unchanged_notes(run.path))
    fields: dict[str, Any] = plain(run.replace(request=None, path=path))
    return fields | {"request": plain_request(run)}


def _plain_sub_run(run: Run) -> dict[str, Any]:
    try:
        return _plain_run(run)
    except TypeError:
        return _plain_run(as_json_only(run))


def as_json_only(run: Run) -> Run:
    """A sub-agent's run with a `repr` in place of each value that is not JSON.

    Otherwise a sub-agent that holds such a value would keep its parent from being saved.
    """

    def hook(value: object) -> object:
        return plain_other(None, value) if isinstance(value, Log | SubRuns) else repr(value)

    return restore(msgspec.to_builtins(run.replace(request=None), enc_hook=hook))


def plain_request(run: Run) -> dict[str, Any] | None:
    """The run's request as JSON data, with ranges in place of messages that the history holds."""
    if run.request is None:
        return None
    fields: dict[str, Any] = plain(
        run.request.replace(messages=(), on_text=None, on_reasoning=None)
    )
    del fields["on_text"], fields["on_reasoning"]
    return fields | {"messages": _spans(run.request.messages, run)}


def load(text: str | bytes) -> Run:
    """Read the JSON that `dump` wrote. Anything else is a `ValueError` that says what is wrong."""
    try:
        fields = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except RecursionError:
        raise ValueError("not a saved run: it is nested too deeply to be read") from None
    except ValueError as error:
        raise ValueError(f"not a saved run: it is not JSON ({error})") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ValueError(f'not a saved run: it lacks "format": "{FORMAT}"')
    if not isinstance(version := fields.get("version"), int | float) or version < 1:
        raise ValueError(f"the saved run is damaged: its version is {version!r}")
    if version not in range(1, VERSION + 1):
        raise ValueError(
            f"the run has format version {version}, and this release reads "
            f"versions up to {VERSION}; upgrade statemachine-agent"
        )
    try:
        return restore(fields)
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise ValueError(f"the saved run is damaged: {error}") from None


def restore(fields: dict[str, Any], known: Run | None = None, follow: Follow | None = None) -> Run:
    """Build a run from its decoded JSON fields.

    If `known`, an earlier copy of the run, is given, `fields` holds only the messages and hops that
    were added since.
    """
    if missing := [name for name in _REQUIRED if name not in fields]:
        raise ValueError(f"it lacks {missing[0]!r}")
    request = fields.get("request")
    spans = request.pop("messages", []) if isinstance(request, dict) else []
    run = msgspec.convert(fields, Run, str_keys=True, dec_hook=partial(_restore_other, follow))
    run = run.replace(path=Log(_with_all_notes(run.path, known.path if known else ())))
    # A total of NaN would never reach any limit, so refuse it.
    for name in ("turns", "cost", "elapsed"):
        check_amount(f"its {name!r}", getattr(run, name))
    if known:
        run = run.replace(messages=known.messages + run.messages, path=known.path + run.path)
    if outside := [index for index in run.marks if not 0 <= index < len(run.messages)]:
        raise ValueError(f"it marks the message {outside[0]}, outside the history")
    run = run.replace(messages=marked(run.messages, run.marks))
    if run.request is None:
        return run
    seen = run.messages[:0]
    for span in msgspec.convert(spans, list[tuple[int, int] | Message]):
        if isinstance(span, Message):
            seen = Log([*seen, span])
        elif not 0 <= span[0] <= span[1] <= len(run.messages):
            raise ValueError(f"its request refers to messages {span}, outside the history")
        else:
            part = run.messages[span[0] : span[1]]
            seen = Log([*seen, *part]) if seen else part
    return run.replace(request=run.request.replace(messages=seen))


def _spans(seen: Log[Message], run: Run) -> list[Any]:
    """A request's messages, as `[start, stop]` ranges of the history where that is possible.

    A message that is not found in the history, such as a summary, is written out in full.
    """
    history, end = run.messages, len(run.messages)
    if history.starts_with(seen):
        return [[0, len(seen)]]
    # Search only the goal and the newest messages, which are what a window keeps, so that the cost
    # does not grow with the history.
    likely = (run.goal_index, *range(max(0, end - len(seen) - _SLACK), end))
    places = {id(history[place]): place for place in likely if place < end}
    spans: list[Any] = []
    for message in seen:
        place = places.get(id(message))
        if place is None:
            spans.append(plain(_without_sub_runs(message)))
        elif spans and isinstance(spans[-1], list) and spans[-1][1] == place:
            spans[-1][1] += 1
        else:
            spans.append([place, place + 1])
    return spans


def _without_sub_runs(message: Message) -> Message:
    story = message.story
    return (
        message.replace(story=attrs.evolve(story, runs=None)) if story and story.runs else message
    )


def plain(value: object, refer: Refer | None = None) -> Any:
    """`value` as dicts, lists and other built-in types that JSON can hold."""
    return msgspec.to_builtins(value, enc_hook=partial(plain_other, refer))


def plain_other(refer: Refer | None, value: object) -> list[Any]:
    """The hook for the two types that msgspec does not know."""
    if isinstance(value, SubRuns):
        return [(refer and refer(run)) or _plain_sub_run(run) for run in value]
    if not isinstance(value, Log):
        raise TypeError(f"the run holds a {type(value).__name__}, which is not JSON")
    return list(value)


def _restore_other(follow: Follow | None, kind: Any, items: object) -> Log[Any] | SubRuns:
    hook = partial(_restore_other, follow)
    try:
        if kind is not SubRuns:
            (item,) = get_args(kind)
            return Log(msgspec.convert(items, list[item], dec_hook=hook))  # type: ignore[valid-type]
        runs = [
            follow(each) if follow and "record" in each else restore(each)
            for each in msgspec.convert(items, list[dict[str, Any]])
        ]
    except msgspec.ValidationError as error:
        # msgspec adds the location of the log to a `ValueError`, so reword the inner location.
        raise ValueError(str(error).replace(" - at `$", " in `")) from None
    if not runs:
        raise ValueError("a list of sub-agents' runs is empty")
    return SubRuns(runs)


def without_unchanged_notes(path: Sequence[Hop], start: int = 0) -> Iterator[Hop]:
    """The hops from `start` on, as they are saved: a checkpoint has only the notes that changed."""
    for index in range(start, len(path)):
        hop = path[index]
        if (point := hop.checkpoint) and point.notes:
            before = _notes_before(path, index)
            kept = tuple(
                k for k, value in point.notes.items() if k in before and before[k] is value
            )
            notes = {key: value for key, value in point.notes.items() if key not in kept}
            hop = structs.replace(hop, checkpoint=structs.replace(point, notes=notes, kept=kept))
        yield hop


def _with_all_notes(saved: Iterable[Hop], earlier: Sequence[Hop]) -> Iterator[Hop]:
    """Undo `without_unchanged_notes`, for the saved hops that follow those in `earlier`."""
    notes = _notes_before(earlier, len(earlier))
    for hop in saved:
        if point := hop.checkpoint:
            if lost := [key for key in point.kept if key not in notes]:
                raise ValueError(f"its path has lost the note {lost[0]!r}")
            notes = {**{key: notes[key] for key in point.kept}, **point.notes}
            hop = structs.replace(hop, checkpoint=structs.replace(point, notes=notes, kept=()))
        yield hop


def _notes_before(path: Sequence[Hop], end: int) -> Mapping[str, Any]:
    points = (path[index].checkpoint for index in reversed(range(end)))
    return next((point.notes for point in points if point), {})
