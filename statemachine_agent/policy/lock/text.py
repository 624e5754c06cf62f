"""The text of a lock file, which docs/formats.md describes. It is parsed, and never run."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..language.conditions import (
    APPROVED,
    USER,
    Approved,
    Both,
    Condition,
    Confirmed,
    Either,
    Fact,
    From,
    Holds,
    Joined,
    Not,
    Phase,
    changed,
)
from .powers import Powers

VERSION = 2
_HEADER = "statemachine-agent lock"
_ADVICE = (
    "# What this agent may do. `check --against` reads this file, and `check --write` renews it."
)
_BARE = r"[\w@*.+-]+"
_TOKEN = re.compile(rf'\s*("(?:[^"\\]|\\.)*"|{_BARE}|[:;,()|&~/])', re.ASCII)
_WORDS = ("APPROVED", "USER", "From", "in")
_DEEPEST = 50

Tree = Mapping[tuple[str, ...], Powers]


def written(tree: Tree) -> str:
    lines = [f"{_HEADER} {VERSION}", _ADVICE]
    for path in sorted(tree):
        lines += ["", " / ".join(["agent", *map(_name, path)]), *_lines(tree[path])]
    return "\n".join(lines) + "\n"


def _lines(powers: Powers) -> Iterator[str]:
    yield from sorted(
        f"limit {_name(what)}: {_number(most)}" for what, most in powers.limits.items()
    )
    yield from sorted(f"tool {_name(name)}({_list(each)})" for name, each in powers.tools.items())
    yield from sorted(f"option {t} {name}: {_json(v)}" for (t, name), v in powers.options.items())
    yield from sorted(f"exact {json.dumps(what)}: {_json(v)}" for what, v in powers.exact.items())
    yield from fact_lines(powers)
    yield from sorted({rule_line(tool, each, powers) for tool, each in powers.rules})
    yield from sorted({f"gate {_name(tool)}: {_name(said)}" for tool, said in powers.gates})
    yield from [f"start {_name(powers.first_phase)}"] if powers.first_phase else ()
    yield from sorted(f"phase {_name(name)}({_list(each)})" for name, each in powers.offers.items())
    yield from sorted(
        f"move {_name(p)}: {_name(t)} to {_name(to)}" for (p, t), to in powers.moves.items()
    )


def fact_lines(powers: Powers) -> list[str]:
    return sorted(f"fact {_name(name)}: {_fact(each)}" for name, each in powers.facts.items())


def rule_line(tool: str, condition: Condition, powers: Powers) -> str:
    return f"rule {_name(tool)}: {_condition(condition, powers)}"


def _name(text: str) -> str:
    return text if re.fullmatch(_BARE, text, re.ASCII) and text not in _WORDS else json.dumps(text)


def _json(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _list(names: Iterable[str]) -> str:
    return ", ".join(map(_name, sorted(names)))


def _number(amount: float) -> str:
    return str(int(amount) if amount == int(amount) else amount)


def _fact(fact: Fact) -> str:
    parts = [f"after({_list(fact.after)})"]
    parts += [f"until({_list(fact.until)})"] if fact.until else []
    parts += [f"per({_name(fact.per)})"] if fact.per else []
    parts += [f"{k}({_name(f)})" for k in ("key", "when", "where") if (f := getattr(fact, k))]
    parts += [f"{flag}()" for flag in ("each", "even_if_failed") if getattr(fact, flag)]
    return " ".join(parts)


def _condition(condition: Condition, powers: Powers) -> str:
    match condition:
        case Joined(parts=parts):
            shown = [(_condition(each, powers), isinstance(each, Joined)) for each in parts]
            return f" {condition.sign} ".join(
                sorted(f"({t})" if nests else t for t, nests in shown)
            )
        case Not(of=of):
            return f"~{_condition(of, powers)}"
        case Fact():
            return _name(
                next(n for n, each in powers.facts.items() if vars(each) == vars(condition))
            )
        case Phase(name=name):
            return f"in {_name(name)}"
        case From(argument=argument):
            sources = ["USER"] if condition.from_user else []
            sources += map(_name, sorted(condition.tools))
            return f"From({_name(argument)}, {', '.join(sources)})"
        case Holds(function=function, facts=facts):
            read = ", ".join(sorted(_condition(each, powers) for each in facts))
            return f"{_name(str(function))}({read})"
        case Confirmed():
            return "Confirmed()"
        case Approved(role=role) if role:
            return f"Approved({_name(role)})"
    return "APPROVED"


def parsed(text: str) -> tuple[int, dict[tuple[str, ...], Powers]]:
    """The file's version, and what it records. Raises `ValueError` for a line that is not right."""
    lines = [(n, each.strip()) for n, each in enumerate(text.splitlines(), 1)]
    lines = [(n, each) for n, each in lines if each and not each.startswith("#")]
    *header, version = lines[0][1].split() if lines else [""]
    if header != _HEADER.split() or not re.fullmatch("[1-9][0-9]{0,5}", version):
        raise ValueError(f"it does not begin with '{_HEADER} {VERSION}'; write one with --write")
    if int(version) > VERSION:
        raise ValueError(f"it has version {version}, which is too new; upgrade statemachine-agent")
    tree: dict[tuple[str, ...], Powers] = {}
    powers: Powers | None = None
    for number, line in lines[1:]:
        try:
            if powers and _read_json_line(line, powers):
                continue
            reader = _Reader(line)
            if reader.takes("agent"):
                powers = tree.setdefault(tuple(reader.each_after("/")), Powers())
            elif powers is None:
                raise ValueError("no line with `agent` comes before it")
            else:
                reader.read_into(powers)
            reader.expect("")
        except (ValueError, TypeError, RecursionError) as error:
            raise ValueError(f"line {number} cannot be read: {error}") from None
    if () not in tree:
        raise ValueError("it describes no agent")
    return int(version), tree


def _read_json_line(line: str, powers: Powers) -> bool:
    """Read a line that ends in a JSON value, if it is one."""
    if option := re.fullmatch(r"option\s+(\S+)\s+(\w+)\s*:(.*)", line):
        powers.options[option[1], option[2]] = json.loads(option[3])
    elif exact := re.fullmatch(r'exact\s+("(?:[^"\\]|\\.)*")\s*:(.*)', line):
        powers.exact[json.loads(exact[1])] = json.loads(exact[2])
    return bool(option or exact)


class _Reader:
    def __init__(self, line: str) -> None:
        self._tokens, self._depth = ["", *reversed(_TOKEN.findall(line))], 0
        if rest := _TOKEN.sub("", line):
            raise ValueError(f"{rest[:1]!r} has no meaning here")

    def takes(self, token: str) -> bool:
        return bool(self._tokens) and self._tokens[-1] == token and self._tokens.pop() == token

    def expect(self, token: str) -> None:
        if not self.takes(token):
            raise ValueError(
                f"{token or 'its end'} should come in place of {self._tokens[-1][:40]!r}"
            )

    def name(self) -> str:
        if (token := self._tokens[-1]).startswith('"'):
            return str(json.loads(self._tokens.pop()))
        if not re.fullmatch(_BARE, token):
            raise ValueError(f"a name should come in place of {token!r}")
        return self._tokens.pop()

    def each_after(self, separator: str) -> Iterator[str]:
        while self.takes(separator):
            yield self.name()

    def names(self) -> list[str]:
        self.expect("(")
        names = [] if self._tokens[-1] == ")" else [self.name(), *self.each_after(",")]
        self.expect(")")
        return names

    def read_into(self, powers: Powers) -> None:
        kind, name = self.name(), self.name()
        if kind in ("limit", "fact", "rule", "gate", "move"):
            self.expect(":")
        match kind:
            case "limit":
                powers.limits[name] = float(self.name())
                if not math.isfinite(powers.limits[name]):
                    raise ValueError("a limit is a finite number")
            case "tool":
                powers.tools[name] = self.names()
            case "fact":
                powers.facts[name] = self._fact(name)
            case "rule":
                powers.rules.append((name, self._either(powers)))
            case "gate":
                powers.gates.append((name, self.name()))
            case "start":
                powers.first_phase = name
            case "phase":
                powers.offers[name] = self.names()
            case "move":
                tool = self.name()
                self.expect("to")
                powers.moves[name, tool] = self.name()
            case _:
                raise ValueError(f"no line begins with {kind!r}")

    def _fact(self, name: str) -> Fact:
        parts: dict[str, Any] = {}
        while self._tokens[-1]:
            part = self.name()
            parts[part] = self.names()
        single = {k: "".join(parts.pop(k, ())) or None for k in ("per", "key", "when", "where")}
        flags = {flag: parts.pop(flag, None) is not None for flag in ("each", "even_if_failed")}
        fact: Fact = changed(Fact(name, **parts), **single, **flags)
        return fact

    def _either(self, powers: Powers) -> Condition:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise ValueError(f"it is nested deeper than {_DEEPEST} levels")
        options = [[self._leaf(powers)]]
        while (is_new := self.takes("|")) or self.takes("&"):
            if is_new:
                options.append([])
            options[-1].append(self._leaf(powers))
        self._depth -= 1
        parts = [each[0] if len(each) == 1 else Both(*each) for each in options]
        return parts[0] if len(parts) == 1 else Either(*parts)

    def _leaf(self, powers: Powers) -> Condition:
        if self.takes("("):
            inner = self._either(powers)
            self.expect(")")
            return inner
        if self.takes("APPROVED"):
            return APPROVED
        if self.takes("From"):
            self.expect("(")
            argument, sources = self.name(), list[Any]()
            while self.takes(","):
                sources.append(USER if self.takes("USER") else self.name())
            self.expect(")")
            return From(argument, *sources)
        is_negated, is_phase, name = self.takes("~"), self.takes("in"), self.name()
        if self._tokens[-1] == "(" and not (is_negated or is_phase):
            if name in ("Approved", "Confirmed"):  # A function's name has a digest.
                return (Approved if name == "Approved" else Confirmed)(*self.names())  # type: ignore[arg-type]
            facts = tuple(_known_fact(each, powers) for each in self.names())
            function: Condition = changed(Holds(str), function=name, facts=facts)
            return function
        plain = Phase(name) if is_phase else _known_fact(name, powers)
        return ~plain if is_negated else plain


def _known_fact(name: str, powers: Powers) -> Fact:
    if name not in powers.facts:
        raise ValueError(f"no line before it has the fact {name!r}")
    return powers.facts[name]
