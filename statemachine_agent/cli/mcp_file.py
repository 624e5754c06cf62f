"""Reads an `mcpServers` JSON file, the format that many MCP clients use."""

from __future__ import annotations

import json
import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import attrs
import msgspec

from statemachine_agent import Tool
from statemachine_agent.core.functions.names import portable_name
from statemachine_agent.tools import MCPServer

from .exits import Failure

MAX_BYTES = 10_000_000


@attrs.frozen
class _Entry:
    """One server's entry in the file."""

    command: str = ""
    args: list[str | int | float] = attrs.Factory(list)
    env: dict[str, str | int | float | bool] | None = None
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] | None = None
    only: list[str] | None = None
    type: str = ""
    disabled: bool = False


def read_servers(path: Path) -> dict[str, MCPServer]:
    """Return the file's enabled servers by name, not yet opened."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Failure(f"{path} is larger than {MAX_BYTES:,} bytes")
    try:
        whole = json.loads(data)
    except RecursionError:
        raise Failure(f"{path} is nested too deeply to be read") from None
    except ValueError as error:
        raise Failure(f"{path} is not JSON: {error}") from None
    entries = whole.get("mcpServers", whole.get("servers")) if isinstance(whole, dict) else None
    if not isinstance(entries, dict):
        raise Failure(f'{path} lacks "mcpServers", an object with an entry for each server')
    servers = {}
    for name, fields in entries.items():
        try:
            if not (entry := msgspec.convert(fields, _Entry)).disabled:
                servers[name] = _server(entry)
        except (msgspec.ValidationError, ValueError) as error:
            raise Failure(f"{path}: server {name!r}: {error}") from None
    return servers


def _server(entry: _Entry) -> MCPServer:
    if entry.type == "sse":
        raise ValueError("the old SSE transport is not supported; use its streamable HTTP URL")
    if entry.command:
        env = {name: _expand(value) for name, value in (entry.env or {}).items()}
        command = [_expand(each) for each in (entry.command, *entry.args)]
        return MCPServer(command, env=env, cwd=entry.cwd and _expand(entry.cwd), only=entry.only)
    if not (url := _expand(entry.url)).startswith(("http://", "https://")):
        raise ValueError('it needs a "command", or a "url" that starts with http:// or https://')
    return MCPServer(
        url, headers={k: _expand(v) for k, v in (entry.headers or {}).items()}, only=entry.only
    )


def _expand(value: object) -> str:
    """Fill in ${NAME} and ${NAME:-default}, which keep keys out of the file."""

    def variable(found: re.Match[str]) -> str:
        if (text := os.environ.get(found[1], found[2])) is None:
            raise ValueError(f"the environment variable {found[1]} is not set")
        return text

    text = value if isinstance(value, str) else json.dumps(value)
    return re.sub(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}", variable, text)


def open_tools(
    path: Path, taken: set[str], cleanup: ExitStack
) -> tuple[list[Tool[..., Any]], list[str]]:
    """Open the servers, and return their tools and the names of those not marked read-only.

    A tool whose name is in `taken`, or is used by an earlier server, gets its server's name as a
    prefix. `cleanup` closes the servers.
    """
    tools, changing = [], []
    for name, server in read_servers(path).items():
        try:
            cleanup.enter_context(server)
        except (ConnectionError, ValueError) as error:
            raise Failure(f"{path}: server {name!r}: {error}") from None
        for each in server:
            read_only = each.name in server.read_only
            if each.name in taken:
                each = Tool(
                    each.function,
                    name=portable_name(f"{name}_{each.name}"),
                    description=each.schema.description,
                    schema=each.schema.parameters,
                    repeatable=each.repeatable,
                )
            taken = taken | {each.name}
            tools.append(each)
            changing += [] if read_only else [each.name]
    return tools, changing
