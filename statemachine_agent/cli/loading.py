"""Finds the user's own agent, and its deps."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from traceback import extract_tb
from types import ModuleType
from typing import Any

from statemachine_agent import Agent
from statemachine_agent.core.settings import choices

from .exits import Exit, Failure


def load_agent(target: str) -> Agent:
    """The agent that MODULE:NAME names."""
    agent: Agent = load_named(target, Agent)
    return agent


def load_named(target: str, *kinds: type) -> Any:
    """What --agent MODULE:NAME names, which must be of one of these kinds."""
    module, name = _module_of(target, "--agent")
    found = {key: each for key, each in vars(module).items() if isinstance(each, kinds)}
    if name not in found:
        kind, wanted = (
            type(getattr(module, name, None)).__name__,
            " or ".join(k.__name__ for k in kinds),
        )
        other = f" ({target} is a {kind})" if hasattr(module, name) else ""
        raise Failure(
            f"{module.__name__} has no {wanted} named {name!r}; {choices(name, found)}{other}"
        )
    return found[name]


def load_object(target: str, flag: str = "--deps") -> object:
    """The object that MODULE:NAME names."""
    module, name = _module_of(target, flag)
    if not hasattr(module, name):
        raise Failure(f"{module.__name__} has nothing named {name!r}")
    return getattr(module, name)


def _module_of(target: str, flag: str) -> tuple[ModuleType, str]:
    """The module and the name of MODULE:NAME. MODULE is looked up from the current folder."""
    module_name, _, name = target.rpartition(":")
    if not module_name or not name:
        raise Failure(
            f"{flag} takes MODULE:NAME, such as app:{flag[2:]}, not {target!r}", Exit.USAGE
        )
    module_name = module_name.removeprefix("./").removesuffix(".py").replace("/", ".")
    sys.path.insert(0, os.getcwd())
    try:
        return import_module(module_name), name
    except Exception as error:
        frames = [f for f in extract_tb(error.__traceback__) if f.name == "<module>"]
        where = "".join(f" ({each.filename}, line {each.lineno})" for each in frames[:1])
        cause = f"{type(error).__name__}: {error}{where}"
        raise Failure(f"cannot import {module_name}: {cause}") from None
