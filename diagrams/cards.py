"""What the diagram of an agent's rules and phases shows, whatever its format."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import Literal

import attrs

from statemachine_agent import Run
from statemachine_agent.core.values.history import CallEvent, timeline
from statemachine_agent.core.values.outline import Outline, RulesOutline

CardKind = Literal["tool", "fact", "phase", "start", "note"]
LinkKind = Literal["sets", "ends", "needs", "forbids", "move"]

CARD_WIDTH = 40
"""In characters."""
HERE = "\u25ba the run is here"
_MOST_LINKS = 30
"""With more, the arrows hide each other, and the rules are drawn as a grid."""
_MOST_COLUMNS, _LINES_IN_A_COLUMN = 5, 42


@attrs.frozen
class Card:
    id: str
    kind: CardKind
    title: str
    lines: tuple[str, ...] = ()
    traffic: str = ""
    """What a run did here, in words."""
    faint: bool = False
    alarm: bool = False
    """Whether a rule refused something here."""


@attrs.frozen
class Link:
    source: str
    dest: str
    kind: LinkKind
    label: str = ""
    faint: bool = False


@attrs.frozen
class Panel:
    title: str
    cards: list[Card]
    links: list[Link]
    part: Literal["rules", "phases"] = "rules"
    is_grid: bool = False
    """Whether its cards stand in columns, and say in words what the links would show."""

    def columns(self) -> list[list[Card]]:
        """For a grid: the cards in order, in columns of about the same height."""
        heights = [_height(card) for card in self.cards]
        count = min(_MOST_COLUMNS, math.ceil(sum(heights) / _LINES_IN_A_COLUMN))
        columns: list[list[Card]] = [[] for _ in range(count)]
        for card, height, end in zip(self.cards, heights, accumulate(heights), strict=True):
            columns[int((end - height / 2) * count / sum(heights))].append(card)
        return list(filter(None, columns))


def _height(card: Card) -> int:
    """In lines, with one for the gap below it."""
    lines = (*card.title.splitlines(), *card.lines, *card.traffic.splitlines())
    return 1 + sum(math.ceil(len(each) / CARD_WIDTH) for each in lines)


def as_grid(panel: Panel) -> Panel:
    """The rules without arrows. A tool's card names the facts that it needs in any case."""
    if panel.is_grid or panel.part != "rules":
        return panel
    titles = {card.id: card.title.replace("\n", ", ") for card in panel.cards}
    setting = {link.source for link in panel.links if link.kind in ("sets", "ends")}

    def how_it_changes(fact: Card) -> Iterator[str]:
        tools: dict[str, list[str]] = {}
        for link in (each for each in panel.links if each.dest == fact.id):
            tools.setdefault(link.label, []).append(titles[link.source])
        for label, names in tools.items():
            verb, _, proviso = label.partition(" ")
            verb = "ended" if verb == "ends" else "set"
            yield f"{verb} by {', '.join(names)} {proviso}".rstrip()

    cards = [
        attrs.evolve(card, lines=tuple(how_it_changes(card))) if card.kind == "fact" else card
        for card in panel.cards
        if card.lines or card.traffic or card.id not in setting
    ]
    return Panel(panel.title, _with_common_conditions_apart(cards), [], is_grid=True)


def _with_common_conditions_apart(cards: list[Card]) -> list[Card]:
    """What all the tools need comes once, at the start."""
    tools = [each for each in cards if each.kind == "tool" and each.title != "done"]
    common = (
        [line for line in tools[0].lines if all(line in e.lines for e in tools)] if tools else []
    )
    if not common or len(tools) < 3:
        return cards
    first = Card(f"{tools[0].id}common", "tool", "every tool here", tuple(common))
    own = {each.id: tuple(line for line in each.lines if line not in common) for each in tools}
    return [first, *(attrs.evolve(each, lines=own.get(each.id, each.lines)) for each in cards)]


@attrs.frozen
class _Traffic:
    """What a run did: the calls of its whole tree, and its own answers."""

    events: list[CallEvent]
    goal: int
    """How many of `events` are of its history."""
    run: Run

    def ended(self, tool: str) -> list[CallEvent]:
        own = self.events[self.goal :]
        return [each for each in own if each.call.name == tool and each.status != "started"]

    def of_tool(self, tool: str) -> Counter[str]:
        if tool == "done":
            refused = sum(bool(hop.refused_by) for hop in self.run.path)
            return +Counter(answered=int(self.run.answer is not None), refused=refused)
        ended = self.ended(tool)
        return +Counter(
            ran=sum(each.status != "not_run" for each in ended),
            refused=sum(bool(each.judged.refused_by) for each in ended),
            denied=sum(bool(e.decision and e.decision.verdict == "denied") for e in ended),
            waits=sum(call.name == tool for call in self.run.pending),
        )


def panels(outline: Outline, run: Run | None = None, within: str = "") -> Iterator[Panel]:
    """A panel for each policy and for the phases, of the agent and then of its sub-agents."""
    traffic = _traffic(run) if run else None
    for number, rules in enumerate(outline.rules):
        prefix, whose = f"{within.encode().hex()}_{number}_", f" of {within}" if within else ""
        if rules.phases:
            yield Panel(
                f"Phases{whose}", *_phases(rules, prefix, None if within else traffic), "phases"
            )
        else:
            panel = Panel(f"Rules{whose}", *_rules(rules, prefix, traffic, with_answer=not within))
            yield as_grid(panel) if len(panel.links) > _MOST_LINKS else panel
    for state in outline.states.values():
        for name, below in state.sub_agents.items():
            yield from panels(below, run, f"{within} / {name}" if within else name)


def first_phase(run: Run) -> str | None:
    """The phase that a run began in, which its history may have led to; or None."""
    phases = {
        p.name: p for rules in (run.outline.rules if run.outline else ()) for p in rules.phases
    }
    now = next(iter(phases), None)
    for place, each in timeline(run) if now else ():
        if place <= run.goal_index and isinstance(each, CallEvent) and each.status == "ok":
            now = phases[now].moves.get(each.call.name, now) if now and each.is_own else now
    return now


def _traffic(run: Run) -> _Traffic:
    every = [(place, each) for place, each in timeline(run) if isinstance(each, CallEvent)]
    before = sum(place <= run.goal_index for place, _ in every)
    return _Traffic([each for _, each in every], before, run)


def _rules(
    rules: RulesOutline, prefix: str, traffic: _Traffic | None, with_answer: bool
) -> tuple[list[Card], list[Link]]:
    """Tools with the same conditions and effects share a card, which keeps 30 tools legible."""
    conditions: dict[str, list[str]] = {}
    joins: dict[str, list[tuple[LinkKind, int]]] = {}
    facts = [each.name for each in rules.facts]
    for rule in rules.rules:
        for tool in rule.tools:
            conditions.setdefault(tool, []).extend(rule.conditions)
            joins.setdefault(tool, []).extend(("needs", facts.index(n)) for n in rule.facts)
            joins[tool].extend(("forbids", facts.index(n)) for n in rule.not_facts)
    for place, fact in enumerate(rules.facts):
        for tool in fact.after:
            joins.setdefault(tool, []).append(("sets", place))
        for tool in fact.until:
            joins.setdefault(tool, []).append(("ends", place))
    alike: dict[object, list[str]] = {}
    for tool, joined in joins.items():
        key = tuple(dict.fromkeys(conditions.get(tool, ()))), frozenset(joined), tool == "done"
        alike.setdefault(key, []).append(tool)

    cards, links, touched = [], [], set()
    for number, tools in enumerate(alike.values()):
        lines = tuple(dict.fromkeys(conditions.get(tools[0], ())))
        card = Card(f"{prefix}tool{number}", "tool", "\n".join(tools), lines)
        counts = (
            {t: traffic.of_tool(t) for t in tools}
            if traffic and (with_answer or tools != ["done"])
            else None
        )
        cards.append(card := card if counts is None else _with_counts(card, counts))
        has_run = counts is None or any(each["ran"] or each["answered"] for each in counts.values())
        for kind, place in dict.fromkeys(joins[tools[0]]):
            fact_id = f"{prefix}fact{place}"
            if kind in ("sets", "ends"):
                label = rules.facts[place].how if kind == "sets" else "ends"
                links.append(Link(card.id, fact_id, kind, label, not has_run))
                touched |= {place} if has_run else set()
            else:
                links.append(Link(fact_id, card.id, kind, "bars" * (kind == "forbids"), card.faint))
    for place, fact in enumerate(rules.facts):
        title = f"{fact.name}, per {fact.per}" if fact.per else fact.name
        cards.append(Card(f"{prefix}fact{place}", "fact", title, faint=place not in touched))
    if rules.ungoverned:
        cards.append(Card(f"{prefix}free", "note", "No rule", (", ".join(rules.ungoverned),)))
    return cards, links


def _with_counts(card: Card, counts: dict[str, Counter[str]]) -> Card:
    lines = [
        (f"{tool}: " if len(counts) > 1 else "")
        + ", ".join(f"{what} {n:,}\u00d7" for what, n in each.items())
        for tool, each in counts.items()
        if each
    ]
    alarm = any(each["refused"] for each in counts.values())
    return attrs.evolve(card, traffic="\n".join(lines), faint=not lines, alarm=alarm)


def _phases(
    rules: RulesOutline, prefix: str, traffic: _Traffic | None
) -> tuple[list[Card], list[Link]]:
    phases = {each.name: each for each in rules.phases}
    ids = {name: f"{prefix}phase{place}" for place, name in enumerate(phases)}
    now, taken = rules.phases[0].name, Counter[tuple[str, str]]()
    visited = {now}
    for place, each in enumerate(traffic.events if traffic else ()):
        if each.is_own and each.status == "ok" and (dest := phases[now].moves.get(each.call.name)):
            if traffic and place >= traffic.goal:
                taken[now, each.call.name] += 1
                visited.add(now := dest)
            else:
                visited = {now := dest}

    cards = [Card(f"{prefix}start", "start", "")]
    links = [Link(cards[0].id, ids[rules.phases[0].name], "move")]
    for name, phase in phases.items():
        lines = [
            ", ".join(phase.tools) or "no tools",
            *[f"model {phase.model}"] * bool(phase.model),
        ]
        lines += [f"entered at most {phase.at_most}\u00d7"] if phase.at_most else []
        here = HERE if traffic and name == now else ""
        faint = traffic is not None and name not in visited
        cards.append(Card(ids[name], "phase", name, tuple(lines), here, faint))
        for tool, dest in phase.moves.items():
            label = f"{tool}, {taken[name, tool]:,}\u00d7" if taken[name, tool] else tool
            faint = traffic is not None and not taken[name, tool]
            links.append(Link(ids[name], ids[dest], "move", label, faint))
    return cards, links
