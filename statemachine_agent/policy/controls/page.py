"""Writes the reviewer's page: one file of HTML, with no script and nothing from the network."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

from statemachine_agent import Agent, Tool, check
from statemachine_agent.core.machine.program import Program
from statemachine_agent.core.printable import one_line, printable
from statemachine_agent.middleware import ToolCallLimit
from statemachine_agent.phrases import counted

from ..language.conditions import (
    DONE,
    EVERY_TOOL,
    Condition,
    Confirmed,
    Either,
    Joined,
    Require,
    leaves,
)
from ..language.holder import phases_of, rulebook_for, rulebooks_of
from ..prover.proof import Proof
from .sentences import functions_behind, sentence

_ANSWER, _WHOLE = "the final answer", "this conversation"


class RuleCounts(NamedTuple):
    """How often each rule, by its name, has acted in some saved runs."""

    runs: int
    by_rule: dict[str, Counter[str]]
    """Under "refused", "asked" and "would_refuse"."""


class _Governed(NamedTuple):
    """A tool of the agent or of a sub-agent, or an answer, with all that governs it."""

    title: str
    description: str
    rules: list[Require]
    other_checks: list[str]
    spans: Mapping[Require, str] = {}
    """For a sub-agent's own rule, what its totals cover. They start afresh with each task."""

    @property
    def is_free(self) -> bool:
        return not (self.other_checks or any(each.enforce for each in self.rules))


def controls_page(
    agent: Agent, title: str, proofs: Sequence[tuple[Require, Proof]], counts: RuleCounts | None
) -> str:
    """`proofs` has each rule that was to be proved, as the user wrote it, with the outcome."""
    tools = list(_governed_tools(agent.program))
    rules = list(dict.fromkeys(rule for each in tools for rule in each.rules))
    numbers = {rule: number for number, rule in enumerate(rules, 1)}
    free = [each for each in tools if each.is_free]
    sections = {
        "What has been proved": _proofs(agent.program, proofs),
        "Limits": _table_of_limits(agent),
        "Tools and rules at a glance": _table(tools, numbers, counts),
        "Tools with no rule": _free_tools(free),
        "What must hold before each tool runs": "".join(
            _tool(each, numbers, counts) for each in _with_common_rules_apart(tools)
        ),
        "What this page does not show": _bullets(map(_safe, _CAVEATS)),
    }
    summary = [counted(sum(each.title != _ANSWER for each in tools), "tool")]
    summary += [counted(len(rules), "rule"), f"{counted(len(free), 'tool')} with no rule"]
    summary += [f"{sum(bool(p) for _, p in proofs)} of {counted(len(proofs), 'claim')} proved"]
    body = "".join(
        f"<section><h2>{name}</h2>{inside}</section>" for name, inside in sections.items()
    )
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>Controls of {_safe(title)}</title><style>{style}</style>"
        f"<h1>Controls of {_safe(title)}</h1><p class=summary>{' · '.join(summary)}</p>"
        "<p>An agent is a language model that can call tools. The program checks the rules below "
        "before each call, whatever the model has been told. A call that breaks one does not run. "
        "This page is made from the same rules that the program enforces.</p>"
        f"{body}<p class=sign><span>Reviewed by</span><span>Date</span></p></html>\n"
    )


_CAVEATS = (
    "A rule governs calls. It cannot see what a tool does inside, or what the model writes.",
    'A condition marked "checked by code" is described in its author\'s words. The program makes '
    "sure that the code agrees to each call. An engineer must check that it does what they say.",
    'A rule or a proof sees one conversation, unless it says "in all conversations". What may '
    "happen only once can happen again in another conversation.",
    "The application vouches for who a person is, and which role they have.",
    "If it is not known how a call ended, the rules assume the worst.",
)


def _safe(text: str) -> str:
    return html.escape(printable(text))


def _bullets(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{each}</li>' for each in items)}</ul>"


def _governed_tools(program: Program) -> Iterator[_Governed]:
    tree = dict(program.tree())
    for path, below in tree.items():
        within = "".join(f"{each.name} / " for each in path)
        books = [book for n in range(len(path) + 1) for book in rulebooks_of(tree[path[:n]])]
        spans = {
            rule: f"this one task of {path[n - 1].name}"
            for n in range(1, len(path) + 1)
            for book in rulebooks_of(tree[path[:n]])
            for rule in book.rules
        }
        for tool in (each for each in below.tools if each.name != DONE):
            rules = [rule for book in books for rule in book.of_tool(tool.name).rules]
            checks = list(_other_checks(below, tool))
            yield _Governed(
                within + tool.name,
                tool.schema.description.partition("\n\n")[0],
                rules,
                checks,
                spans,
            )
        if rules := [rule for book in rulebooks_of(below) for rule in book.of_tool(DONE).rules]:
            yield _Governed(within + _ANSWER, "", rules, [], spans)


def _with_common_rules_apart(tools: list[_Governed]) -> Iterator[_Governed]:
    """The rules on every tool come once, at the start, so that a tool's own rules stand out."""
    called = [each for each in tools if not each.title.endswith(_ANSWER)]
    common = [r for r in (called[0].rules if called else ()) if EVERY_TOOL in r.written.tools]
    common = [rule for rule in common if all(rule in each.rules for each in called)]
    yield from [_Governed("Every tool", "", common, [])] if common else ()
    for each in tools:
        own = [rule for rule in each.rules if rule not in common or each not in called]
        note = (
            "The rules on every tool apply too." if own else "Only the rules on every tool apply."
        )
        if each.rules or each.other_checks:
            about = one_line(each.description, 240)
            about += f" ({note})" if common and each in called else ""
            yield each._replace(description=about, rules=own)


def _other_checks(program: Program, tool: Tool[..., object]) -> Iterator[str]:
    if phases := phases_of(program):
        offering = [name for name in phases.phases if phases.offers(name, tool.name)]
        yield (
            f"The work is in the phase {' or '.join(offering)}."
            if offering
            else "It is never offered."
        )
    for said in filter(None, (each.check_on(tool.name) for each in program.stack)):
        yield f"{said[0].upper()}{said[1:]}."


def _conditions(conditions: Iterable[Condition], span: str = _WHOLE) -> str:
    return _bullets(_condition_as_html(each, span) for each in conditions)


def _condition_as_html(condition: Condition, span: str) -> str:
    if isinstance(condition, Joined):
        lead = "At least one of these:" if isinstance(condition, Either) else "All of these:"
        return lead + _conditions(condition.parts, span)
    has_code = not isinstance(condition, Confirmed) and functions_behind(condition)
    return _safe(sentence(condition, span)) + (
        " <small>checked by code</small>" if has_code else ""
    )


def _heading(rule: Require, number: int) -> str:
    name = f": {_safe(rule.name)}" if rule.name else ""
    return f"Rule {number}{name}" + ("" if rule.enforce else " <mark>only watched</mark>")


def _tool(tool: _Governed, numbers: dict[Require, int], counts: RuleCounts | None) -> str:
    parts = [f"<h3 id='{_anchor(tool)}'>{_safe(tool.title)}</h3>"]
    parts += [f"<p class=about>{_safe(tool.description)}</p>"]
    for rule in tool.rules:
        why = f"<p class=why>{_safe(rule.why)}</p>" if rule.why else ""
        why += "" if rule.enforce else "<p>A call that breaks this rule is counted, and runs.</p>"
        acted = f" <small>{_acted(rule, counts)}</small>" if counts else ""
        heading = f"<h4>{_heading(rule, numbers[rule])}{acted}</h4>"
        conditions = _conditions(rule.conditions, tool.spans.get(rule, _WHOLE))
        parts.append(f"<div class=rule>{heading}{why}{conditions}</div>")
    if tool.other_checks:
        parts.append(
            f"<div class=rule><h4>Other checks</h4>{_bullets(map(_safe, tool.other_checks))}</div>"
        )
    return f"<article>{''.join(parts)}</article>"


def _anchor(tool: _Governed) -> str:
    return _safe(tool.title.replace(" ", ""))


def _acted(rule: Require, counts: RuleCounts) -> str:
    count = counts.by_rule.get(str(rule), Counter())
    if not rule.enforce:
        return f"would have refused {count['would_refuse']:,}"
    return f"refused {count['refused']:,}" + (
        f", asked {count['asked']:,}" if count["asked"] else ""
    )


def _table(tools: list[_Governed], numbers: dict[Require, int], counts: RuleCounts | None) -> str:
    if not numbers:
        return "<p>The agent has no rules.</p>"
    governed = [each for each in tools if each.rules]
    head = "".join(
        f"<th scope=col class=tool><a href='#{_anchor(each)}'>{_safe(each.title)}</a></th>"
        for each in governed
    )
    head += f"<th scope=col>In {counted(counts.runs, 'saved run')}</th>" if counts else ""
    rows = []
    for rule, number in numbers.items():
        title = rule.name or one_line(
            rule.why or " ".join(sentence(each, _WHOLE) for each in leaves(*rule.conditions)), 70
        )
        mark = "●" if rule.enforce else "○"
        cells = "".join(f"<td class=mark>{mark * (rule in each.rules)}</td>" for each in governed)
        cells += f"<td>{_acted(rule, counts)}</td>" if counts else ""
        rows.append(f"<tr><th scope=row>{number}. {_safe(title)}</th>{cells}</tr>")
    key = "● enforced, ○ only watched."
    key += " A call that broke several rules is counted under the first." if counts else ""
    table = f"<table><thead><tr><th>Rule</th>{head}</tr></thead>{''.join(rows)}</table>"
    return f"<div class=wide>{table}</div><p class=about>{key}</p>"


def _free_tools(free: list[_Governed]) -> str:
    if not free:
        return "<p>There are none.</p>"
    items = (f"<b>{_safe(e.title)}</b> {_safe(one_line(e.description, 160))}" for e in free)
    return f"<p>The model may call these at any time, with any arguments.</p>{_bullets(items)}"


def _table_of_limits(agent: Agent) -> str:
    report, program = check(agent), agent.program
    bounded, _, unbounded = report.worst_case.partition("unbounded: ")
    lines = [f"One run, which answers one message, uses {bounded.rstrip('; ')}."] if bounded else []
    lines += [f"A run has no limit on: {unbounded}."] if unbounded else []
    lines += [
        f"A run makes at most {counted(each.total, 'call')}."
        for each in program.stack
        if isinstance(each, ToolCallLimit) and each.total is not None
    ]
    lines += [f"{each[0].upper()}{each[1:]}." for each in report.notes]
    findings = (f"<mark class=bad>Problem</mark> {_safe(each)}" for each in report.findings)
    return _bullets([*map(_safe, lines), *findings])


def _proofs(program: Program, proofs: Sequence[tuple[Require, Proof]]) -> str:
    if not proofs:
        return "<p>No claim was given to prove.</p>"
    lead = (
        "<p>A proof goes through every order in which any model could call the tools, with each "
        "call succeeding, failing or timing out. It is no sample of test runs.</p>"
    )
    return lead + "".join(_proof(program, *each) for each in proofs)


def _proof(program: Program, written: Require, proof: Proof) -> str:
    claim = rulebook_for([written], program).rules[0]
    verdict = "<mark class=good>Proved</mark>" if proof else "<mark class=bad>Not proved</mark>"
    tools = " or ".join(_ANSWER if each == DONE else each for each in claim.tools)
    parts = [f"<h4>{verdict} {_safe(claim.why or claim.name)}</h4>"]
    parts += [f"<p>Before any call to {_safe(tools)}:</p>{_conditions(claim.conditions)}"]
    if proof and (functions := functions_under(program, claim)):
        parts.append(
            f"<p class=about>This proof rests on code: {_safe(', '.join(functions))}. It shows "
            "that the code is always asked, and not that the code is right.</p>"
        )
    elif not proof and proof.calls:
        steps = "".join(f"<li>{_safe(each)}.</li>" for each in proof._steps)
        parts.append(f"<p>This is a way in which it could be broken:</p><ol>{steps}</ol>")
    elif not proof:
        parts.append("<p>The search was too large to finish, so the claim may or may not hold.</p>")
    return f"<div class=rule>{''.join(parts)}</div>"


def functions_under(program: Program, claim: Require) -> list[str]:
    """The functions that a proof takes on trust: the claim's, and those that ask for a yes."""
    asks_user = any(isinstance(each, Confirmed) for each in leaves(*claim.conditions))
    books = (book for _, below in program.tree() for book in rulebooks_of(below) if asks_user)
    own = [each for book in books for tool in claim.tools for each in book.confirmations_of(tool)]
    return functions_behind(*claim.conditions, *own)
