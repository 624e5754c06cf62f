"""A run's transcript as HTML, for the report: what was asked, what ran, and who decided."""

from __future__ import annotations

import html
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, repeat
from typing import Any

from statemachine_agent import Hop, Message, Run, Slot, ToolCall
from statemachine_agent.core.printable import one_line, printable
from statemachine_agent.core.values.call import NOT_JUDGED, attempts_of, call_of
from statemachine_agent.core.values.history import walk
from statemachine_agent.core.values.pending import with_pending_ids
from statemachine_agent.core.values.story import decisions_up_to
from statemachine_agent.phrases import (
    call_in_full,
    counted,
    decision_in_words,
    duration,
    outcome,
    result_title,
)

from .turns import Turn, turns_of

_LINES_SHOWN, _CHARACTERS_SHOWN = 40, 4000
_STATUS = {"unknown": "outcome unknown", "not_run": "not run"}


def text(words: str) -> str:
    return html.escape(printable(words))


def transcript(run: Run, tag: str = "article") -> Iterator[str]:
    """Each message is one element with this tag. Only the top run's are stepped through."""
    run = with_pending_ids(run)
    if run.request and run.request.system:
        yield f"<details><summary>System prompt</summary>{_block(run.request.system)}</details>"
    turns, after = turns_of(run), defaultdict[int, list[str]](list)
    for step, hop in enumerate(run.path, 1):
        after[hop.messages] += _of_hop(hop, run, f' data-step="{step}"' * (tag == "article"))
    index = number = 0
    for node in walk(run):
        if node.depth or isinstance(item := node.item, Hop):
            continue  # Sub-agents are shown inside the call or the hop that ran them.
        if isinstance(item, Slot):
            assert node.asked
            if index == len(run.messages):
                yield _open_call(item, node.asked)
                continue
            inside, data = _closed_call(item, node.asked), _data_of_call(item)
        elif item.role == "assistant":
            number += index > run.goal_index
            title = f"assistant, reply {number}" if number else "assistant"
            inside = _heading(title) + _reply(item, turn := turns.get(index))
            data = _data("retry") if turn and len(turn.attempts) > 1 else ""
        else:
            author = item.story.author if item.story else "caller"
            inside = _heading(item.role if author == "caller" else f"user, written by a {author}")
            inside, data = inside + _content(item), ""
        message, index = run.messages[index], index + 1
        kind = "error" if message.is_error else message.role
        yield f'<{tag} class="message {kind}"{data}>{inside}</{tag}>'
        yield from after.pop(index, ())
    if run.partial_text:
        yield f"<aside>{_heading('shown before the halt')}{_block(run.partial_text)}</aside>"
    if run.answer is not None:
        own = ' id="answer"' if tag == "article" else ""
        yield f'<aside class="answer"{own}>{_heading("answer")}{_block(run.answer)}</aside>'


def halt_in_words(hop: Hop, run: Run) -> tuple[str, str]:
    """The reason and the detail of a halt. Format 1 has them only for the last."""
    if hop.reason is None and hop is run.path[-1]:
        return run.reason or "reason not recorded", run.detail or ""
    return hop.reason or "reason not recorded", hop.detail or ""


def _data(*troubles: str, facts: Iterable[tuple[str, str]] = ()) -> str:
    """The attributes by which `report.js` leads the reader to an element, and shows its facts."""
    data = f' data-trouble="{" ".join(troubles)}"' if troubles else ""
    shown = [[printable(each) for each in pair] for pair in facts]
    return data + (f' data-facts="{html.escape(json.dumps(shown))}"' if shown else "")


def _data_of_call(slot: Slot) -> str:
    judged, troubles = slot.judged or NOT_JUDGED, ["retry"] * (len(attempts_of(slot)) > 1)
    if judged.refused_by or (slot.decision and slot.decision.verdict == "denied"):
        troubles.append("refusal")
    elif slot.result and slot.result.is_error:
        troubles.append("error")
    return _data(*troubles, facts=judged.facts)


def _as_judged(facts: Iterable[tuple[str, str]]) -> str:
    words = "; ".join(f"{name}: {value}" for name, value in facts)
    return _note(f"as it was judged, {words}") if words else ""


def _of_hop(hop: Hop, run: Run, at_step: str) -> Iterator[str]:
    """What happened in a transition, and is in no message."""
    for exchange in hop.exchanges:
        if not exchange.is_turn or exchange.stop is None:
            title = f"a model call in {hop.source}" + (", with no reply" * (exchange.stop is None))
            said = _block(exchange.reply.text) if exchange.reply and exchange.reply.text else ""
            inside = _heading(title) + _attempts(exchange.attempts) + said
            is_failure = bool(exchange.error)
            data = _data(*["error"] * is_failure, *["retry"] * (len(exchange.attempts) > 1))
            yield f'<aside class="{"trouble" * is_failure}"{data}{at_step}>{inside}</aside>'
    yield f"<div{at_step}>{_sub_runs(hop.runs, hop.agent_names)}</div>" if hop.runs else ""
    if hop.refused_by:
        heading = _heading(f"the answer was refused by {hop.refused_by}")
        data = _data("refusal", facts=hop.facts) + at_step
        yield f'<aside class="trouble"{data}>{heading}{_as_judged(hop.facts)}</aside>'
    if hop.dest == "halted":
        reason, detail = halt_in_words(hop, run)
        heading = _heading(f"halted ({reason})")
        yield f'<aside class="halt"{at_step}>{heading}{_block(detail)}</aside>'


def _heading(title: str, *marks: str) -> str:
    return (
        f"<h2>{text(title)}{''.join(f' <mark>{text(each)}</mark>' for each in marks if each)}</h2>"
    )


def _note(words: str) -> str:
    return f'<p class="note">{text(words)}</p>'


def _block(words: str) -> str:
    lines = words.count("\n") + 1
    if lines <= _LINES_SHOWN and len(words) <= _CHARACTERS_SHOWN:
        return f'<pre dir="auto">{text(words)}</pre>'
    size = counted(lines, "line") if lines > _LINES_SHOWN else counted(len(words), "character")
    more = f'<button class="more" aria-expanded="false">Show all {size}</button>'
    return f'<pre dir="auto" class="long">{text(words)}</pre>{more}'


def _content(message: Message) -> str:
    images = (
        f'<div class="image"><img src="{e.url}" alt="An image"></div>' for e in message.images
    )
    return (_block(message.content) if message.content else "") + "".join(images)


def _reply(message: Message, turn: Turn | None) -> str:
    spent = _note(str(turn)) if turn else ""
    tries = _attempts(turn.attempts) if turn and len(turn.attempts) > 1 else ""
    names = ", ".join(each.name for each in message.tool_calls[:20])
    names += ", and more" * (len(message.tool_calls) > 20)
    return spent + tries + _content(message) + (_note(f"calls {names}") if names else "")


def _attempts(attempts: Iterable[Any]) -> str:
    lines = (
        f"{each.model}, {counted(each.usage.total_tokens, 'token')}, {duration(each.seconds)}: "
        + (f"failed: {each.error}" if each.error else "answered")
        for each in attempts
    )
    return (
        f'<ol class="note">{"".join(f"<li>attempt with {text(each)}</li>" for each in lines)}</ol>'
    )


def _closed_call(slot: Slot, asked: ToolCall) -> str:
    assert slot.result
    title = result_title(slot.result, slot.call.name)
    heading = _heading(title, *_marks(slot, _STATUS.get(slot.outcome, "")))
    below = _sub_runs(slot.runs) + _content(slot.result)
    return heading + _call(slot, asked) + below + _as_judged((slot.judged or NOT_JUDGED).facts)


def _open_call(slot: Slot, asked: ToolCall) -> str:
    status = "" if slot.result or slot.pending else "under way" if slot.started else "not yet run"
    title = f"call to {slot.call.name}"
    heading = _heading(title, "waits for a decision" * slot.pending, *_marks(slot, status))
    inside = heading + _call(slot, asked) + _sub_runs(slot.runs)
    inside += _content(slot.result) if slot.result else ""
    return (
        f'<div class="message open{" pending" * slot.pending}"{_data_of_call(slot)}>{inside}</div>'
    )


def _marks(slot: Slot, status: str) -> Iterator[str]:
    for decision in decisions_up_to(slot.decision):
        when = datetime.fromtimestamp(decision.at, UTC).strftime("%Y-%m-%d %H:%M UTC")
        yield f"{decision_in_words(decision)}, {'a function' if decision.is_automatic else when}"
    if (judged := slot.judged) and (judged.refused_by or judged.asked_by):
        yield (
            f"refused by {judged.refused_by}" if judged.refused_by else f"held by {judged.asked_by}"
        )
    yield from (f"would be refused by {each}" for each in judged.would_refuse) if judged else ()
    yield status


def _call(slot: Slot, asked: ToolCall) -> str:
    ran = slot.call
    shown = _note(f"{ran.name}, id {slot.pending_id or ran.id}") + _arguments(ran.arguments)
    changes = list(_changes(slot, asked))
    if changes or ran.name != asked.name:
        shown += f'<div class="asked">{_note(f"changed; the model asked for {asked.name} with")}'
        shown += f"{_arguments(asked.arguments)}</div>"
    for words, arguments in changes:
        shown += f'<div class="changed">{_note(words)}{_arguments(arguments)}</div>'
    return f'<div class="call">{shown}{_call_attempts(slot)}</div>'


def _changes(slot: Slot, asked: ToolCall) -> Iterator[tuple[str, Any]]:
    """Each change to the call's arguments in order, with its author."""
    now, by_middleware = asked.arguments, "then a middleware changed that to"
    for decision in (each for each in decisions_up_to(slot.decision) if each.verdict == "edited"):
        # Format 2 did not keep what a person gave, so there a later change cannot be told apart.
        before, after = decision.edit or (now, slot.call.arguments)
        yield from [(by_middleware, before)] if before != now else ()
        who = decision.by or "a person"
        yield (
            f"then {who}{'' if decision.edit else ', or a middleware after them,'} changed that to",
            after,
        )
        now = after
    yield from [(by_middleware, slot.call.arguments)] if slot.call.arguments != now else ()


def _call_attempts(slot: Slot) -> str:
    """How each attempt ended, if the tool was entered more than once."""
    if len(attempts := attempts_of(slot)) < 2:
        return ""
    lines = (
        f"{one_line(call_in_full(call_of(slot, each)))}: {_STATUS.get(each.state, each.state)}"
        for each in attempts
    )
    return f'<ol class="note">{"".join(f"<li>attempt at {text(e)}</li>" for e in lines)}</ol>'


def _arguments(arguments: Any) -> str:
    """Text of several lines, such as code, is shown as it is. All else is JSON."""
    if not isinstance(arguments, dict):
        return _block(str(arguments))

    def shown(value: object) -> str:
        if isinstance(value, str) and "\n" in value:
            return value
        line = json.dumps(value, ensure_ascii=False, default=repr)
        if isinstance(value, dict | list) and "\\n" in line:
            pairs = value.items() if isinstance(value, dict) else enumerate(value, 1)
            return "\n".join(f"{k}:\n  " + shown(v).replace("\n", "\n  ") for k, v in pairs)
        return line

    rows = (f"<dt>{text(str(k))}</dt><dd>{_block(shown(v))}</dd>" for k, v in arguments.items())
    return f"<dl>{''.join(rows)}</dl>"


def _sub_runs(runs: Iterable[Run] | None, names: Iterable[str] = ()) -> str:
    titles = (f"sub-agent {name}".strip() for name in chain(names, repeat("")))
    return "".join(
        f'<details class="sub" open><summary>{text(f"{title}: {outcome(each)}")}</summary>'
        f"{''.join(transcript(each, 'div'))}</details>"
        for each, title in zip(runs or (), titles, strict=False)
    )
