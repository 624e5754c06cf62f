"""A run as one self-contained HTML page."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import re
from collections.abc import Iterator
from importlib.resources import files

from statemachine_agent import Agent, Message, Run, check
from statemachine_agent.core.machine.outlining import outline_of
from statemachine_agent.core.printable import printable
from statemachine_agent.core.values.outline import Outline
from statemachine_agent.core.values.phrases import counted, duration, outcome, result_title

from .chart import Chart
from .dot import to_graph
from .render import inline_svg
from .traffic import costs

_METERS = {"turns": "Turns", "tokens": "Tokens", "dollars": "Cost", "seconds": "Time"}


def to_report(agent: Agent | None, chart: Chart, run: Run | None) -> str:
    """Return the page. Without a run, it has the diagram and the result of `check`."""
    style, script = (
        files(__package__).joinpath(f"report.{each}").read_text("utf-8") for each in ("css", "js")
    )
    # With this content security policy, text that was left unescaped by mistake could still neither
    # run as a script nor fetch anything.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    policy += f"script-src 'sha256-{digest}'"
    figure = f'<figure id="diagram">{inline_svg(to_graph(chart).source)}</figure>'
    if run is None:
        assert agent is not None
        title = "Agent"
        body = f"<header><h1>{title}</h1><pre>{_text(str(check(agent)))}</pre></header>{figure}"
    else:
        outline = outline_of(agent.program) if agent else run.outline
        title = f"Run {_text(run.id)}"
        body = f"""<header><h1>{title}: {_text(outcome(run))}</h1>
{f'<p id="detail">{_text(run.detail)}</p>' if run.detail else ""}
<div id="meters">{"".join(_meters(outline))}</div>
<nav aria-label="Transitions"><button id="back">Back</button><button id="next">Next</button>
<input id="step" type="range" min="0" max="{len(run.path)}" aria-label="Transition">
<output id="now" aria-live="polite"></output></nav></header>
<main>{figure}
<section id="transcript" aria-label="Transcript">{"".join(_transcript(run))}</section></main>
<script id="steps" type="application/json">{_steps(chart, run)}</script>
<script>{script}</script>"""
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{style}</style></head>
<body>{body}</body></html>
"""


def _text(text: str) -> str:
    return html.escape(printable(text))


def _meters(outline: Outline | None) -> Iterator[str]:
    """Yield a meter for each quantity, which `report.js` fills in. Cost has one only if limited."""
    for quantity, name in _METERS.items():
        most = outline.limits.get(quantity) if outline else None
        if most is not None or quantity != "dollars":
            limit, bar = "(no limit)" if outline else "", ""
            if outline and most is not None:
                setting = re.sub(" (turn|token)s?$", "", outline.settings[quantity])
                limit = f"of {_text(setting)}"
                bar = f'<progress max="{most or 1}" value="0"></progress>'
            yield f'<label data-quantity="{quantity}">{name} <b></b> {limit}{bar}</label>'


def _steps(chart: Chart, run: Run) -> str:
    """Return JSON for `report.js`: each step's edge, its line of text, and the totals after it."""
    edges = {(arrow.source, arrow.dest): index for index, arrow in enumerate(chart.arrows)}
    steps: list[object] = [[None, "start", run.goal_index + 1, 0, 0, 0, 0]]
    for hop, tokens, seconds in costs(run):
        spent = f"{counted(tokens, 'token')}, " if tokens else ""
        line = f"{hop.source} \u2192 {hop.dest}: {spent}{duration(seconds)}"
        totals = hop.messages, hop.turns, hop.tokens, hop.cost, round(hop.elapsed, 3)
        steps.append([edges[hop.source, hop.dest], line, *totals])
    return json.dumps(steps, separators=(",", ":")).replace("<", "\\u003c")


def _transcript(run: Run) -> Iterator[str]:
    if run.request and run.request.system:
        prompt = _text(run.request.system)
        yield f"<details><summary>System prompt</summary><pre>{prompt}</pre></details>"
    turn, names = 0, {}
    for index, message in enumerate(run.messages):
        title: str = message.role
        if message.role == "assistant":
            names = {call.id: call.name for call in message.tool_calls}
            turn += index > run.goal_index
            title += f", reply {turn}" if turn else ""
        elif message.role == "tool":
            name = names.get(message.tool_call_id or "", "")
            title = result_title(message, name)
        kind = "error" if message.is_error else message.role
        yield f'<article class="{kind}"><h2>{_text(title)}</h2>{_body(message)}</article>'
    if run.answer is not None:
        yield f'<aside id="answer"><h2>answer</h2><pre>{_text(run.answer)}</pre></aside>'


def _body(message: Message) -> str:
    parts = [f"<pre>{_text(message.content)}</pre>"] if message.content else []
    parts += [f'<img src="{image.url}" alt="An image">' for image in message.images]
    for call in message.tool_calls:
        given = call.arguments
        arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        parts.append(f'<pre class="call"><b>{_text(call.name)}</b> {_text(arguments)}</pre>')
    return "".join(parts)
