"""What three loads pay for their input, from loopback servers that follow the vendors' cache rules.

python -m benchmarks.bill

The rules: an entry is written only at a breakpoint, and only for 1,024 tokens or more. A request
may have four breakpoints. Claude finds an entry up to 20 blocks before one, and GPT anywhere. GPT
adds a breakpoint at the end, and does not cache `instructions`. Four characters count as a token.
"""

import hashlib
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from statemachine_agent import Agent, Message, Model
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.models import AnthropicModel, OpenAIChatModel, OpenAIResponsesModel
from statemachine_agent.policy import Phase, Phases
from tests import loopback as wire

PLAIN, READ, WRITE = 3e-6, 0.3e-6, 3.75e-6
"""Dollars a token."""
PROMPT = "You answer the customers of a shop. Follow the rule book. " * 1380
MARKS = ("cache_control", "prompt_cache_breakpoint")


class Prefix(NamedTuple):
    """A request from its start to the end of one block."""

    digest: str
    tokens: int
    is_breakpoint: bool


def blocks_of(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield from body.get("tools", ())
    system = [{"role": "system", "content": body["system"]}] if "system" in body else []
    for message in (*system, *(body.get("messages") or body["input"])):
        content = message.get("content") or ()
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        yield from ({"role": message["role"], **each} for each in parts)
        yield from message.get("tool_calls") or ()
        yield from [message] if "role" not in message else ()


def prefixes_of(body: dict[str, Any]) -> list[Prefix]:
    prefixes, digest, tokens = [], hashlib.sha256(), 0
    for block in blocks_of(body):
        text = json.dumps({k: v for k, v in block.items() if k not in MARKS})
        digest.update(text.encode())
        tokens += len(text) // 4
        prefixes.append(Prefix(digest.hexdigest(), tokens, any(m in block for m in MARKS)))
    if "cache_control" in body or "input" in body:
        prefixes[-1] = prefixes[-1]._replace(is_breakpoint=True)
    return prefixes


class Vendor(wire.Server):
    """Gives the replies of `script`, each a text or a list of tools to call, and keeps the bill."""

    def __init__(self) -> None:
        super().__init__()
        self.script: list[str | list[str]] = []
        self.dollars = self.uncached = 0.0
        self._entries: set[str] = set()
        self._requests: list[list[Prefix]] = []

    def respond(self, path: str, body: dict[str, Any]) -> tuple[int, dict[str, str], bytes]:
        prefixes = prefixes_of(body)
        marked = [n for n, each in enumerate(prefixes) if each.is_breakpoint]
        if len(marked) > 4:
            return 400, {}, b"too many breakpoints"
        reach = len(prefixes) if "input" in body else 20
        near = (each for n in marked for each in prefixes[max(0, n - reach + 1) : n + 1])
        read = max((each.tokens for each in near if each.digest in self._entries), default=0)
        kept = [prefixes[n] for n in marked if prefixes[n].tokens >= 1024]
        self._entries |= {each.digest for each in kept}
        written = max((each.tokens - read for each in kept), default=0)
        total = prefixes[-1].tokens + len(body.get("instructions", "")) // 4
        self.dollars += read * READ + written * WRITE + (total - read - written) * PLAIN
        self.uncached += total * PLAIN
        self._requests.append(prefixes)
        return 200, {}, json.dumps(self._reply(path, self.script.pop(0))).encode()

    def _reply(self, path: str, step: str | list[str]) -> dict[str, Any]:
        whole, call = {
            "messages": (wire.message, wire.use_block),
            "responses": (wire.response, wire.call_item),
            "completions": (lambda *calls: wire.completion(None, *calls), wire.wire_call),
        }[path.rpartition("/")[2]]
        if isinstance(step, str):
            return wire.completion(step) if path.endswith("completions") else whole(step)
        return whole(
            *(call(name, {}, f"c{len(self._requests)}_{n}") for n, name in enumerate(step))
        )

    def least(self) -> float:
        """The bill of a client that knows the future, and writes only what will be read."""
        uses = Counter(each.digest for request in self._requests for each in request)
        sizes = {
            each.digest: each.tokens - (request[n - 1].tokens if n else 0)
            for request in self._requests
            for n, each in enumerate(request)
        }
        return sum(
            sizes[digest] * min(count * PLAIN, WRITE + (count - 1) * READ)
            for digest, count in uses.items()
        )


def look_up() -> str:
    """Look an order up."""
    return "The order has shipped. " * 90


def refund() -> str:
    """Refund an order."""
    return "Refunded."


def short_runs(vendor: Vendor, model: Model, runs: int = 100) -> None:
    agent = Agent(model, [look_up], PROMPT, [MaxTurns(2)])
    for number in range(runs):
        vendor.script = [["look_up"], "It has shipped."]
        assert agent.run(f"Where is order {number}?").state == "done"


def long_run(vendor: Vendor, model: Model, turns: int = 100) -> None:
    """Every tenth reply makes twelve calls, which is more blocks than Claude looks back."""
    vendor.script = [["look_up"] * (1 if n % 10 else 12) for n in range(1, turns)]
    vendor.script.append("Done.")
    assert Agent(model, [look_up], PROMPT, [MaxTurns(turns)]).run("Check all.").state == "done"


def conversation(vendor: Vendor, model: Model) -> None:
    """Ten messages, each of which goes into another phase and back."""
    phases = Phases(Phase("look", [look_up], to="act"), Phase("act", [refund], to="look"))
    agent = Agent(model, [look_up, refund], PROMPT, [MaxTurns(5), phases])
    history: list[Message] = []
    for number in range(10):
        vendor.script = [["look_up"], ["go_to_act"], ["refund"], ["go_to_look"], "Refunded."]
        run = agent.run(f"Refund order {number}.", history)
        assert run.state == "done"
        history = list(run.messages)


MODELS: dict[str, Callable[[str], Model]] = {
    "Anthropic": lambda url: AnthropicModel("claude-sonnet-5-6", url, "key", stream=False),
    "OpenAI": lambda url: OpenAIResponsesModel("gpt-6.2-sol", url, "key", stream=False),
    "OpenRouter": lambda url: OpenAIChatModel(
        "anthropic/claude-sonnet-5.6", url, "key", stream=False, server="openrouter"
    ),
}
LOADS = {"100 short runs": short_runs, "100 turns": long_run, "phases": conversation}


def main() -> bool:
    print(f"{'dollars for input':<28}{'no cache':>9}{'paid':>8}{'least':>8}{'paid / least':>14}")
    is_met = True
    for load, play in LOADS.items():
        for name, model_at in MODELS.items():
            with Vendor() as vendor:
                play(vendor, model_at(vendor.url))
            paid, least = vendor.dollars, vendor.least()
            figures = f"{vendor.uncached:>9.2f}{paid:>8.2f}{least:>8.2f}{paid / least:>14.2f}"
            print(f"{load:<16}{name:<12}{figures}")
            is_met &= play is conversation or paid <= 1.1 * least
    return is_met


if __name__ == "__main__":
    sys.exit(None if main() else "A target was missed.")
