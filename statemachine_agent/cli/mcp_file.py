"""Reads an `mcpServers` JSON file, the format that many MCP clients use."""

from __future__ import annotations

import json
import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from statemachine_agent import Tool
from statemachine_agent.core.functions.tool import portable_name
from statemachine_agent.core.printable import one_line
from statemachine_agent.extras import import_extra
from statemachine_agent.tools import MCPServer

from .exits import Failure
from .terminal import say

MAX_BYTES = 10_000_000
_LONGEST_IN_SECONDS = 3600
"""A `timeout` up to this value is read as seconds, and a larger one as milliseconds.

MCP clients differ in which unit they write.
"""
_KEY_ALIASES = {
    **dict.fromkeys(("tools", "includeTools", "enabledTools", "enabled_tools"), "only"),
    "disabled_tools": "disabledTools",
    "env_file": "envFile",
    "environment": "env",
}
_LISTS = ("mcpServers", "servers", "context_servers")
_UNSUPPORTED = ("oauth", "auth", "sandboxEnabled", "sandbox", "headersHelper")


class _Entry(msgspec.Struct, rename="camel"):
    """One server's entry in the file, in the words of any of the common clients."""

    command: str = ""
    args: list[str | int | float] = []
    env: dict[str, str | int | float | bool | None] | None = None
    env_file: str | None = None
    cwd: str | None = None
    url: str = ""
    server_url: str = ""
    http_url: str = ""
    headers: dict[str, str] | None = None
    only: list[str] | None = None
    disabled_tools: list[str] = []
    exclude_tools: list[str] = []
    timeout: float | None = None
    restart: bool = False
    trust_hints: bool = True
    type: str = ""
    transport_type: str = ""
    disabled: bool = False
    enabled: bool = True
    settings: Any = None


def read_servers(path: Path) -> dict[str, MCPServer]:
    """Return the file's enabled servers by name, not yet opened."""
    whole = _parsed(path)
    places = [whole, whole.get("mcp")] if isinstance(whole, dict) else []
    lists = [p[k] for p in places if isinstance(p, dict) for k in _LISTS if k in p]
    if is_opencode := not lists and isinstance(whole, dict) and "mcp" in whole:
        lists = [whole["mcp"]]
    if not lists or not all(isinstance(each, dict) for each in lists):
        raise Failure(f'{path} lacks "mcpServers", an object with an entry for each server')
    # An editor keeps the file in a hidden folder of the project, such as .vscode or .cursor.
    folder = path.absolute().parent
    project = (
        folder.parent
        if folder.name in (".vscode", ".cursor", ".roo", ".gemini", ".zed")
        else folder
    )
    servers, left_out = {}, []
    for name, fields in lists[0].items():
        try:
            fields = _from_opencode(fields) if is_opencode else fields
            entry = msgspec.convert(_with_standard_keys(fields), _Entry, strict=False)
            if entry.disabled or not entry.enabled:
                continue
            if why := _why_left_out(entry):
                left_out.append(f"{path}: server {name!r}: {why}")
                continue
            for key in filter(fields.get, _UNSUPPORTED):
                raise ValueError(f'"{key}" is not supported; remove it, or disable the server')
            servers[name] = _server(entry, project)
        except (msgspec.ValidationError, ValueError, OSError) as error:
            raise Failure(f"{path}: server {name!r}: {error}") from None
    if left_out and not servers:
        raise Failure(left_out[0])
    for each in left_out:
        say(f"warning: {one_line(each, 600)}. It is left out.", "yellow")
    return servers


def _why_left_out(entry: _Entry) -> str:
    if "sse" in (entry.type, entry.transport_type):
        return "the old SSE transport is not supported; use its streamable HTTP URL"
    if entry.settings is not None and not (entry.command or entry.url):
        return "it is an extension of Zed, which only Zed can start"
    return ""


def _from_opencode(fields: object) -> Any:
    """OpenCode writes a variable as {env:NAME}, and a command as one list."""
    fields = json.loads(re.sub(r"(?<!\$)\{env:(\w+)\}", r"${\1}", json.dumps(fields)))
    if isinstance(fields, dict) and isinstance(words := fields.get("command"), list) and words:
        return fields | {"command": words[0], "args": words[1:]}
    return fields


def _with_standard_keys(fields: object) -> object:
    if not isinstance(fields, dict):
        return fields
    if isinstance(command := fields.get("command"), dict):  # Zed's older form.
        fields = fields | command | {"command": command.get("path")}
    return {_KEY_ALIASES.get(key, key): value for key, value in fields.items() if value is not None}


def _parsed(path: Path) -> Any:
    """The file is JSON, and may have comments and trailing commas."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Failure(f"{path} is larger than {MAX_BYTES:,} bytes")
    json5 = import_extra("pyjson5", "mcp")
    try:
        return json5.decode(data.decode(json.detect_encoding(data)))
    except json5.Json5NestingTooDeep:
        raise Failure(f"{path} is nested too deeply to be read") from None
    except (ValueError, json5.Json5Exception) as error:
        raise Failure(f"{path} is not JSON: {getattr(error, 'message', error)}") from None


def _server(entry: _Entry, project: Path) -> MCPServer:
    def expand(value: object) -> str:
        return _expand(value, project)

    timeout = entry.timeout or 60
    options: dict[str, Any] = {
        "only": None if entry.only == ["*"] else entry.only,
        "without": [*entry.disabled_tools, *entry.exclude_tools],
        "timeout": timeout / (1000 if timeout > _LONGEST_IN_SECONDS else 1),
        "restart": entry.restart,
        "trust_hints": entry.trust_hints,
    }
    if entry.command:
        env = (
            _variables_in(project / Path(expand(entry.env_file)).expanduser())
            if entry.env_file
            else {}
        )
        env |= {name: expand(text) for name, text in (entry.env or {}).items() if text is not None}
        command = [expand(each) for each in (entry.command, *entry.args)]
        return MCPServer(command, env=env, cwd=entry.cwd and expand(entry.cwd), **options)
    if entry.env_file:
        raise ValueError('"envFile" goes with a "command", and not with a "url"')
    url = expand(entry.url or entry.server_url or entry.http_url)
    if not url.startswith(("http://", "https://")):
        raise ValueError('it needs a "command", or a "url" that starts with http:// or https://')
    return MCPServer(
        url, headers={k: expand(v) for k, v in (entry.headers or {}).items()}, **options
    )


def _variables_in(file: Path) -> dict[str, str]:
    with file.open(encoding="utf-8-sig") as lines:
        values = import_extra("dotenv", "mcp").dotenv_values(stream=lines)
    return {name: text for name, text in values.items() if text is not None}


def _expand(value: object, project: Path) -> str:
    """Fill in ${NAME}, ${NAME:-default}, and editors' variables such as ${workspaceFolder}.

    The first two read the environment, which lets users keep their keys out of the file.
    """
    of_editors = {
        **dict.fromkeys(("workspaceFolder", "workspaceRoot"), str(project)),
        **dict.fromkeys(("pathSeparator", "/"), os.sep),
        "workspaceFolderBasename": project.name,
        "userHome": str(Path.home()),
    }

    def variable(found: re.Match[str]) -> str:
        if found["asked"]:
            raise ValueError(f"only an editor can fill in {found[0]}; use ${{NAME}}, a variable")
        name = found["name"]
        if (text := of_editors.get(name) or os.environ.get(name, found["default"])) is None:
            raise ValueError(f"the environment variable {name} is not set")
        return text

    text = value if isinstance(value, str) else json.dumps(value)
    asked, named = (
        "input|command|config|workspaceFolder",
        r"(?P<name>\w+|/)(?::-(?P<default>[^}]*))?",
    )
    return re.sub(rf"\$\{{(?:(?P<asked>{asked}):[^-}}][^}}]*|(?:env:)?{named})\}}", variable, text)


class Offered(NamedTuple):
    tools: list[Tool[..., Any]]
    changing: list[str]
    """The names of the tools that are not marked read-only."""
    instructions: list[str]


def open_tools(path: Path, taken: set[str], cleanup: ExitStack) -> Offered:
    """Open the servers, and return what they offer.

    A tool whose name is in `taken`, or is used by an earlier server, gets its server's name as a
    prefix. `cleanup` closes the servers.
    """
    tools, changing, instructions = offered = Offered([], [], [])
    for name, server in read_servers(path).items():
        try:
            cleanup.enter_context(server)
        except (ConnectionError, ValueError) as error:
            raise Failure(f"{path}: server {name!r}: {error}") from None
        if server.instructions.strip() and any(server):
            instructions.append(f"About the tools of the server {name}:\n{server.instructions}")
        for each in server:
            read_only = each.name in server.read_only
            if each.name in taken:
                each = each.replace(name=portable_name(f"{name}_{each.name}"))
            taken = taken | {each.name}
            tools.append(each)
            changing += [] if read_only else [each.name]
    return offered
