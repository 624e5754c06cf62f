"""The tools of the random agents, and the ways in which their keys can be written."""

import asyncio
import os
import sys
from uuid import UUID

from statemachine_agent import Tool, ToolError
from statemachine_agent.tools import MCPServer

from . import mcp_of_fate
from .oracle import KEYS

TOOLS = mcp_of_fate.NAMES
KEYED = TOOLS[:3]
_UUIDS = {key: str(UUID(int=0xABC + number)) for number, key in enumerate(KEYS)}


class Keys:
    """The oracle knows three keys. A model writes each of them in several ways."""

    def __init__(self, kind, dice):
        self.kind, self._dice = kind, dice

    def type_in(self, tool):
        if self.kind == "number":
            return int if tool == "t0" else str
        if self.kind == "list":
            return str if tool == "t0" else list[str]
        return UUID if self.kind == "uuid" else str

    def in_result(self, key):
        spelt = {"uuid": _UUIDS, "number": {"a": 7, "b": "8", "A": "007"}}
        return spelt.get(self.kind, {}).get(key, key)

    def written_for(self, tool):
        dice, wanted = self._dice, self.type_in(tool)
        if wanted is int:
            return dice.choice([7, 8])
        if wanted == list[str]:
            return dice.sample(KEYS, dice.choice([0, 1, 1, 2, 2]))
        text = str(self.in_result(dice.choice(KEYS)))
        return dice.choice([text, text.upper()]) if wanted is UUID else text

    def meant_by(self, written):
        """The oracle's keys that a value stands for; or None, if there is no value."""
        if written is None or isinstance(written, list):
            return written
        text = written.lower() if self.kind == "uuid" else str(written)
        return [key for key in KEYS if str(self.in_result(key)) == text]


def mcp_server():
    return MCPServer([sys.executable, "-S", mcp_of_fate.__file__], restart=True)


def _isolated(fate, result, **_):
    if fate == "unknown":
        os._exit(1)
    if fate == "failed":
        raise ToolError("It broke: found.")
    return result


def local_tool(name, keys, clock, kind):
    """A tool that ends as its `fate` says. `kind` is "typed", "open" or "isolated"."""

    async def work(fate, result, seconds, lingers, **_):
        try:
            await clock.sleep(seconds)
        except asyncio.CancelledError:
            if lingers:  # As a sync tool goes on running after its deadline.
                await clock.sleep(30)
            raise
        if fate != "ok":
            raise (
                ToolError("It broke: found.", retryable=True) if fate == "failed" else TimeoutError
            )
        return result

    async def plain(ticket: int, size: int, word: str): ...

    async def keyed(ticket: int, size: int, word: str, key: keys.type_in(name)): ...

    function = _isolated if kind == "isolated" else work
    schema = mcp_of_fate.schema_of(name)
    runner = Tool(function, name=name, schema=schema, isolated=kind == "isolated")
    if kind != "typed":
        return runner
    typed = Tool(keyed if name in KEYED else plain, name=name)
    typed._run = runner._run
    return typed


def heard(tool, listener):
    """A copy of the tool, whose every call goes through `listener(arguments, context, run)`."""
    twin, run = tool.replace(), tool._run
    twin._run = lambda arguments, context: listener(arguments, context, run)
    return twin
