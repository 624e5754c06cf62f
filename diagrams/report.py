"""A run as one self-contained HTML page."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from importlib.resources import files

import attrs

from statemachine_agent import Agent, Run, check
from statemachine_agent.core.machine.outlining import outline_of
from statemachine_agent.core.printable import printable
from statemachine_agent.core.values.outline import Outline
from statemachine_agent.phrases import counted, duration, outcome

from .cards import HERE, Card, Panel, as_grid, first_phase
from .chart import Chart
from .dot import to_graph
from .render import inline_svg
from .traffic import costs
from .transcript import halt_in_words, text, transcript
from .turns import turns_of

_METERS = {"turns": "Turns", "tokens": "Tokens", "dollars": "Cost", "seconds": "Time"}
_MOST_CARDS = 6
"""A policy with more does not fit beside the machine in half a screen."""
_TROUBLES = {"error": "Errors", "refusal": "Refusals", "retry": "Retries"}
_LARGEST_TURN = {
    "tokens": "Turn with the most tokens",
    "dollars": "Most expensive turn",
    "seconds": "Longest turn",
}
_QUANTITY_OF_HALT = {"token_budget": "tokens", "cost_budget": "dollars", "timeout": "seconds"}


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
    if run and not chart.boxes:
        raise ValueError("the report of a run steps through the machine; leave only= out")
    figure = _figures(chart)
    if run is None:
        title, findings = ("Agent", str(check(agent))) if agent else ("Runs", "")
        body = f"<header><h1>{title}</h1><pre>{text(findings)}</pre></header>{figure}"
    else:
        outline = run.outline or (outline_of(agent.program) if agent else None)
        messages = "".join(transcript(run))
        title = f"Run {text(run.id)}"
        body = f"""<header><h1>{title}: {text(outcome(run))}</h1>
{f'<p id="detail">{text(run.detail)}</p>' if run.detail else ""}
{_waiting(run)}<div id="meters">{"".join(_meters(outline))}</div></header>
<nav aria-label="Transitions"><button id="back">Back</button><button id="next">Next</button>
<input id="step" type="range" min="0" max="{len(run.path)}" aria-label="Transition">
<output id="now" aria-live="polite"></output>{"".join(_leads(run, messages))}
<p id="facts"></p></nav>
<main>{figure}
<section id="transcript" aria-label="Transcript">{messages}</section></main>
<script id="steps" type="application/json">{_steps(chart, run)}</script>
<script>{script}</script>"""
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{style}</style></head>
<body{' class="alone"' * (run is None)}>{body}</body></html>
"""


def _figures(chart: Chart) -> str:
    """The diagram. A large policy stands below it as text, which fits a column of any width."""
    panels = [as_grid(each) if len(each.cards) > _MOST_CARDS else each for each in chart.panels]
    drawn = [_with_every_pointer(each) for each in panels if not each.is_grid]
    figure = ""
    if chart.boxes or drawn:
        svg = inline_svg(to_graph(attrs.evolve(chart, panels=drawn)).source)
        width, height = re.findall(r'(?:width|height)="([\d.]+)pt"', svg)[:2]
        figure = f'<figure id="diagram" style="--width: {width}; --height: {height}">{svg}</figure>'
    grids = "".join(
        f'<h2>{text(each.title)}</h2><div class="cards">{"".join(map(_card, each.cards))}</div>'
        for each in panels
        if each.is_grid
    )
    rules = (
        f'<section id="rules" aria-label="Rules" tabindex="0">{grids}</section>' if grids else ""
    )
    return f'<div id="pictures">{figure}{rules}</div>'


def _with_every_pointer(panel: Panel) -> Panel:
    """Each phase says that the run is there, and `report.js` shows that of one at a time."""
    if not any(card.traffic == HERE for card in panel.cards):
        return panel
    cards = [attrs.evolve(e, traffic=HERE) if e.kind == "phase" else e for e in panel.cards]
    return attrs.evolve(panel, cards=cards)


def _card(card: Card) -> str:
    lines = "".join(f"<li>{text(each)}</li>" for each in card.lines)
    traffic = f"<p>{text(card.traffic)}</p>" if card.traffic else ""
    kinds = f"card {card.kind}-card{' alarm' * card.alarm}"
    return f'<div class="{kinds}"><h3>{text(card.title)}</h3><ul>{lines}</ul>{traffic}</div>'


def _leads(run: Run, body: str) -> Iterator[str]:
    """A button for each kind of place that a reader looks for first."""
    # A quote in anybody's text has been escaped, so these can only be the transcript's own.
    found = " ".join(re.findall(r'data-trouble="([^"]*)"', body)).split()
    for kind, name in _TROUBLES.items():
        if count := found.count(kind):
            back = f'<button aria-label="Previous {kind}" hidden>\u25c2</button>'
            ahead = f'<button id="{name.lower()}">{name} (<span></span>{count:,})</button>'
            yield f'<span class="lead" data-leads-to="{kind}">{back}{ahead}</span>'
    if waits := len(run.pending):
        yield f'<button id="waits">Waiting ({waits:,})</button>'
    turns = [each for each in turns_of(run).values() if each.step]
    if len(turns) > 1:
        usual = "dollars" if all(each.dollars for each in turns) else "tokens"
        quantity = _QUANTITY_OF_HALT.get(run.reason or "", usual)
        largest = max(turns, key=lambda each: getattr(each, quantity) or 0)
        yield f'<button id="dearest" data-step="{largest.step}">{_LARGEST_TURN[quantity]}</button>'


def _waiting(run: Run) -> str:
    calls = ", ".join(f"{each.name} (id {each.id})" for each in run.pending)
    return f'<p id="waiting"><mark>waiting</mark> {text(calls)}</p>' if calls else ""


def _meters(outline: Outline | None) -> Iterator[str]:
    """Yield a meter for each quantity, which `report.js` fills in. Cost has one only if limited."""
    for quantity, name in _METERS.items():
        most = outline.limits.get(quantity) if outline else None
        if most is not None or quantity != "dollars":
            limit, bar = "(no limit)" if outline else "", ""
            if outline and most is not None:
                setting = re.sub(" (turn|token)s?$", "", outline.settings[quantity])
                limit = f"of {text(setting)}"
                bar = f'<progress max="{most or 1}" value="0"></progress>'
            yield f'<label data-quantity="{quantity}">{name} <b></b> {limit}{bar}</label>'


def _steps(chart: Chart, run: Run) -> str:
    """Return JSON for `report.js`: each step's edge, its text, its totals, and what it changed."""
    edges = {(arrow.source, arrow.dest): index for index, arrow in enumerate(chart.arrows)}
    phase = first_phase(run)
    first = {"phase": phase} if phase else None
    steps: list[object] = [[None, "start", run.goal_index + 1, 0, 0, 0, 0, first]]
    for hop, tokens, seconds in costs(run):
        spent = f"{counted(tokens, 'token')}, " if tokens else ""
        why = f" ({halt_in_words(hop, run)[0]})" if hop.dest == "halted" else ""
        line = f"{hop.source} \u2192 {hop.dest}{why}: {spent}{duration(seconds)}"
        totals = hop.messages, hop.turns, hop.tokens, hop.cost, round(hop.elapsed, 3)
        steps.append([edges[hop.source, hop.dest], printable(line), *totals, hop.changes])
    return json.dumps(steps, separators=(",", ":")).replace("<", "\\u003c")
