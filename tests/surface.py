"""The public names, parameters and flags. `python -m tests.surface` records new ones."""

import inspect
import sys
from importlib import import_module
from pathlib import Path

from statemachine_agent import Agent, Halt, Model, ModelError, ToolError
from statemachine_agent.cli import app
from statemachine_agent.testing import FunctionModel, ScriptedModel
from statemachine_agent.tools import calculator

RECORD = Path(__file__).with_name("fixtures") / "surface.txt"
MODULES = [
    "",
    ".diagrams",
    ".middleware",
    ".models",
    ".policy",
    ".stores",
    ".temporal",
    ".testing",
    ".tools",
]
_AGENT = Agent(ScriptedModel([]))
# Their attributes are set in __init__, where no class shows them.
INSTANCES = [_AGENT, _AGENT.tools, _AGENT.model, FunctionModel(str), calculator]
INSTANCES += [ModelError(""), ToolError(""), Halt("x")]


def parameters(function):
    """As in a `def`, with `=` for a default, and the keys of an unpacked TypedDict spelled out."""
    words = []
    for name, each in inspect.signature(function).parameters.items():
        if each.kind is each.VAR_POSITIONAL:
            words.append(f"*{name}")
        elif each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) and "*" not in "".join(words):
            words.append("*")
        if each.kind is each.VAR_KEYWORD:
            kind = str(each.annotation).removeprefix("Unpack[").removesuffix("]")
            owner = sys.modules[function.__module__]
            keys = getattr(getattr(owner, kind, None), "__optional_keys__", ["**"])
            words += [f"{key}=" for key in sorted(keys)]
        elif each.kind is not each.VAR_POSITIONAL and name[0] != "_" and name != "self":
            words.append(name + "=" * (each.default is not each.empty))
    return words


def members(kind, exported):
    """Its own, and those of its private bases."""
    inherited = {name for base in kind.__mro__[1:] if base in exported for name in dir(base)}
    ours = [base for base in kind.__mro__ if base.__module__.startswith("statemachine_agent")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    names |= {name for each in INSTANCES if type(each) is kind for name in vars(each)}
    return sorted(name for name in names - inherited if name[0] != "_")


def current():
    named = {}
    for suffix in MODULES:
        module = import_module(f"statemachine_agent{suffix}")
        named |= {f"{suffix}.{name}"[1:]: getattr(module, name) for name in module.__all__}
    exported, surface = [each for each in named.values() if isinstance(each, type)], {}
    for name, value in named.items():
        has_own_init = inspect.isfunction(value.__init__) and value is not Model
        takes = inspect.isfunction(value) or (isinstance(value, type) and has_own_init)
        surface[name] = parameters(value) if takes else []
        is_ours = type(value).__module__.startswith("statemachine_agent")
        if is_ours and callable(value) and not isinstance(value, type):
            surface[name] = parameters(getattr(value, "function", value))
        for member in members(value, exported) if isinstance(value, type) else ():
            found = getattr(value, member, None)
            surface[f"{name}.{member}"] = (
                parameters(found)
                if inspect.isroutine(found) and not inspect.isbuiltin(found)
                else []
            )
    for name, command in {"statemachine-agent": app, **app.commands}.items():
        arguments = [each.name for each in command.params if each.param_type_name == "argument"]
        flags = [each for each in command.params if each.param_type_name == "option"]
        spelled = [flag + "=" * (not each.required) for each in flags for flag in each.opts]
        surface[f"$ {name}"] = [*arguments, "*", *spelled]
    return surface


def recorded():
    lines = (line.partition(":") for line in RECORD.read_text().splitlines())
    return {name: words.split() for name, _, words in lines}


def _by_position(words):
    ends = [place for place, word in enumerate(words) if word.startswith("*")]
    return [word.rstrip("=") for word in words[: min(ends, default=None)]]


def breaks(old, new):
    """What a program that was written against `old` would trip over."""
    for name, before in old.items():
        if (after := new.get(name)) is None:
            yield f"{name} is gone"
            continue
        for word in before:
            if word != "*" and word not in after and f"{word}=" not in after:
                yield f"{name} no longer takes {word}"
        for word in after:
            if word[0] != "*" and word[-1] != "=" and word not in before:
                yield f"{name} now requires {word}"
        if _by_position(after)[: len(_by_position(before))] != _by_position(before):
            yield f"{name} has moved a positional parameter"


if __name__ == "__main__":
    if broken := list(breaks(recorded(), surface := current())):
        sys.exit("\n".join(broken))
    lines = (f"{name}: {' '.join(words)}" if words else name for name, words in surface.items())
    RECORD.write_text("\n".join(lines) + "\n")
