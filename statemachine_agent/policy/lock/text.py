"""The text of a lock file, which docs/formats.md describes. It is parsed, and never run."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, TypeVar

from ..language.amounts import Arg, Compare, Field, Total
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
    Some,
    changed,
)
from ..language.values import written_out
from .powers import Powers, is_same_total

VERSION = 2
_HEADER = "statemachine-agent lock"
_ADVICE = (
    "# What this agent may do. `check --against` reads this file, and `check --write` renews it."
)
_BARE = r"[\w@*.+-]+"
_TOKEN = re.compile(rf'\s*("(?:[^"\\]|\\.)*"|{_BARE}|[:;,()|&~/])', re.ASCII)
_WORDS = ("APPROVED", "USER", "From", "in")
_DEEPEST = 50

T = TypeVar("T")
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
    """The lines of the facts, and then those of the totals."""
    facts = sorted(f"fact {_name(name)}: {_fact(each)}" for name, each in powers.facts.items())
    return facts + sorted(
        f"total {_name(n)}: {_total(t, powers)}" for n, t in powers.totals.items()
    )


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


_TOTAL_PARTS = ("per", "key", "period", "account")


def _total(total: Total, powers: Powers) -> str:
    parts = [f"counts({_list(total.tools)})"]
    parts += [f"of({_subject(total.of, powers)})"] if total.of else []
    parts += [f"stored({_name(total.name)})"] if total.store else []
    parts += [f"{k}({_name(v)})" for k in _TOTAL_PARTS if (v := getattr(total, k))]
    return " ".join(parts)


def _subject(subject: Arg | Field | Total, powers: Powers) -> str:
    """The name of an argument; or that of a fact, and of its field; or that of a total."""
    if isinstance(subject, Total):
        return _name(next(n for n, each in powers.totals.items() if is_same_total(each, subject)))
    fact = [_condition(subject.fact, powers)] if isinstance(subject, Field) else []
    return ", ".join([*fact, _name(subject.name)])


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
            sources += [f"key({_name(str(condition.key))})"] if condition.key else []
            return f"From({_name(argument)}, {', '.join(sources)})"
        case Holds(function=function, facts=facts):
            read = ", ".join(sorted(_condition(each, powers) for each in facts))
            return f"{_name(str(function))}({read})"
        case Some(fact=fact):
            return f"Some({_condition(fact, powers)})"
        case Compare(subject=subject, how=how):
            values = ", ".join(sorted(map(written_out, condition.values)))
            return f"{type(subject).__name__}({_subject(subject, powers)}) {how}({values})"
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
        except (ValueError, TypeError, IndexError, RecursionError) as error:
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
        return self._in_brackets(self.name)

    def _in_brackets(self, read: Callable[[], T]) -> list[T]:
        self.expect("(")
        items = [] if self._tokens[-1] == ")" else [read()]
        while self.takes(","):
            items.append(read())
        self.expect(")")
        return items

    def read_into(self, powers: Powers) -> None:
        kind, name = self.name(), self.name()
        if kind in ("limit", "fact", "total", "rule", "gate", "move"):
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
            case "total":
                powers.totals[name] = self._total(name, powers)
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

    def _parts(self) -> dict[str, Any]:
        parts = {}
        while self._tokens[-1]:
            part = self.name()
            parts[part] = self.names()
        return parts

    def _total(self, name: str, powers: Powers) -> Total:
        parts = self._parts()
        of, stored = parts.pop("of", None), parts.pop("stored", None)
        single = {k: "".join(parts.pop(k, ())) or None for k in _TOTAL_PARTS}
        total = Total("".join(stored or name), parts.pop("counts", ()), **parts)
        read: Total = changed(total, of=of and _value(of, powers), store=bool(stored), **single)
        return read

    def _fact(self, name: str) -> Fact:
        parts = self._parts()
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
            return self._from()
        is_negated = self.takes("~")
        if self.takes("in"):
            return ~Phase(self.name()) if is_negated else Phase(self.name())
        # The name of a function has a digest, so it is none of these.
        match self._tokens[-1] if self._tokens[-2:-1] == ["("] else "Some":
            case "Some":
                return ~self._fact_or_some(powers) if is_negated else self._fact_or_some(powers)
            case _ if is_negated:
                raise ValueError("~ comes only before a fact or a phase")
            case "Approved" | "Confirmed":
                kind: Any = Approved if self.name() == "Approved" else Confirmed
                return kind(*self.names())  # type: ignore[no-any-return]
            case "Arg" | "Field" | "Total":
                return self._comparison(powers)
        name, facts = self.name(), self._in_brackets(lambda: self._fact_or_some(powers))
        function: Condition = changed(Holds(str), function=name, facts=tuple(facts))
        return function

    def _fact_or_some(self, powers: Powers) -> Fact | Some:
        if (name := self.name()) == "Some" and self._tokens[-1] == "(":
            return Some(_known(powers.facts, "fact", *self.names()))
        return _known(powers.facts, "fact", name)

    def _from(self) -> From:
        self.expect("(")
        argument, sources, key = self.name(), list[Any](), None
        while self.takes(","):
            if self._tokens[-2:] == ["(", "key"] and self.takes("key"):
                (key,) = self.names()
            else:
                sources.append(USER if self.takes("USER") else self.name())
        self.expect(")")
        read: From = changed(From(argument, *sources), key=key)
        return read

    def _comparison(self, powers: Powers) -> Compare:
        kind, names, how = self.name(), self.names(), self.name()
        subject = (
            _known(powers.totals, "total", *names) if kind == "Total" else _value(names, powers)
        )
        if how not in ("at_most", "at_least", "is_in"):
            raise ValueError(f"no comparison is named {how!r}")
        values = self._in_brackets(lambda: json.loads(self._tokens.pop(), parse_float=Decimal))
        return Compare(subject, how, *values)  # type: ignore[arg-type]


def _value(names: list[str], powers: Powers) -> Arg | Field:
    *fact, name = names
    return Field(_known(powers.facts, "fact", *fact), name) if fact else Arg(name)


def _known(things: Mapping[str, T], kind: str, name: str) -> T:
    if name not in things:
        raise ValueError(f"no line before it has the {kind} {name!r}")
    return things[name]
