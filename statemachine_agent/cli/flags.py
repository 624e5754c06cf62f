"""The flags that several commands share, and what a store keeps of them."""

from __future__ import annotations

import json
import os
from urllib.parse import urlsplit

import attrs
import msgspec
from click import FloatRange, IntRange, argument, option

from statemachine_agent.stores import Store

from .exits import Exit, Failure
from .tool_sets import TOOL_SETS

TURNS, TOKENS, SECONDS = 20, 200_000, 600
REPLY_TOKENS = 16_000
"""The default cap on a reply, which must leave room for thinking. Few hosted models refuse it."""
_REPLY_TOKENS_AT = {"groq": 8192, "deepseek": 8192}
"""These vendors refuse a higher cap for some of their common models."""


def default_reply_tokens(spec: str) -> int:
    return _REPLY_TOKENS_AT.get(spec.partition(":")[0], REPLY_TOKENS)


_SPECS = (
    "The model: anthropic:NAME (key in ANTHROPIC_API_KEY), openai:NAME (the Responses API; key in "
    "OPENAI_API_KEY), ollama:NAME, or chat:NAME for any Chat Completions server. Also "
    "gemini:, mistral:, openrouter:, groq: and deepseek:, with a key such as GROQ_API_KEY. "
    "Give this or --agent."
)
model_spec = option("--model", metavar="SPEC", help=_SPECS)
_AGENT = "Your own Agent: app:agent is `agent` in ./app.py."
own_agent = option("--agent", metavar="MODULE:NAME", help=_AGENT)
required_agent = option("--agent", metavar="MODULE:NAME", required=True, help=_AGENT)
base_url = option(
    "--base-url", metavar="URL", help="The model's server, as in http://127.0.0.1:8080/v1."
)
no_stream = option("--no-stream", is_flag=True, help="Ask the server for whole replies.")
_TOOLS = f"What --model may use, of: {', '.join(TOOL_SETS)}. Only calculator by default."
tools = option("--tools", metavar="A,B", help=_TOOLS)
_WORKSPACE = "The folder that the file tools stay in and `shell` starts in; this one by default."
workspace = option("--workspace", metavar="DIR", help=_WORKSPACE)
_SANDBOX = "Confine `shell` to the workspace, with no network. It needs bubblewrap."
sandbox = option("--sandbox", is_flag=True, help=_SANDBOX)
mcp = option("--mcp", metavar="FILE", help="Add the MCP servers' tools from an mcpServers file.")
yes = option(
    "--yes", is_flag=True, help="Run commands, write files and make all other calls without asking."
)
_LIMIT = (
    "Halt after this many {} in all; {:,} until you set it. It cannot raise --agent's own limit."
)
max_turns = option(
    "--max-turns", metavar="N", type=IntRange(0), help=_LIMIT.format("replies", TURNS)
)
token_budget = option(
    "--token-budget", metavar="N", type=IntRange(0), help=_LIMIT.format("tokens", TOKENS)
)
timeout = option(
    "--timeout", metavar="SECONDS", type=FloatRange(0), help=_LIMIT.format("seconds", SECONDS)
)
_CAP = f"The longest reply, with its thinking; {REPLY_TOKENS:,} for most models until you set it."
max_tokens = option("--max-tokens", metavar="N", type=IntRange(1), help=_CAP)
as_json = option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
quiet = option("--quiet", "-q", is_flag=True, help="Print no trace of the run.")
deps = option("--deps", metavar="MODULE:NAME", help="The object that tools and hooks get as deps.")
_NEW_STORE = "Save each step to this SQLite file or postgresql:// URL, so that it can be resumed."
new_store = option("--store", metavar="FILE", help=_NEW_STORE)
old_store = option(
    "--store",
    metavar="FILE",
    required=True,
    help="The SQLite file or postgresql:// URL that `run` saved to.",
)
conversation_name = option(
    "--conversation", metavar="NAME", help="Start or go on with this conversation in --store."
)
run_id = argument("run_id")


@attrs.frozen(kw_only=True)
class Flags:
    """What the command line says about the agent. It is saved with a run, so it holds no key."""

    model: str | None = None
    agent: str | None = None
    base_url: str | None = None
    no_stream: bool = False
    tools: str | None = None
    workspace: str | None = None
    sandbox: bool = False
    mcp: str | None = None
    yes: bool = False
    max_turns: int | None = None
    token_budget: int | None = None
    timeout: float | None = None
    max_tokens: int | None = None
    folder: str = attrs.Factory(os.getcwd)

    @staticmethod
    def of(store: Store, run_id: str) -> Flags | None:
        """Load the flags that were saved with a run, or return `None` if it has none."""
        if (text := store.fields(run_id).get("cli")) is None:
            return None
        try:
            return msgspec.convert(json.loads(text), Flags)
        except (ValueError, msgspec.ValidationError) as error:
            raise Failure(f"the flags of run {run_id} in {store} are damaged: {error}") from None

    def check_storable(self) -> None:
        """Refuse a base URL that may hold a secret, since it would be written to the store."""
        parts = urlsplit(self.base_url or "")
        if parts.username or parts.password or parts.query:
            raise Failure(
                "--base-url is saved with the run, so it cannot hold a login or a query; "
                "set OPENAI_BASE_URL or ANTHROPIC_BASE_URL instead",
                Exit.USAGE,
            )

    def keep(self, store: Store, run_id: str) -> None:
        """Save the flags with a run, so that `resume` and `show` can build the same agent."""
        store.write(run_id, {"cli": json.dumps(attrs.asdict(self))}, [])
