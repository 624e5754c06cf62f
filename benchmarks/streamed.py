"""The client's CPU for one streamed turn, beside a loop written by hand and beside Agno.

    python benchmarks/streamed.py [ROUNDS]

The agent has 20 tools, and 50 results of 4 kB in its history. A reply is 100 pieces of text and one
call. Every piece is read. The server and each client have a process of their own.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from statistics import median, quantiles
from typing import Any

from peers.compare import process

WARM, TURNS, PIECES = 50, 70, 100
PAGE = ('He said "hello", and went on to the next line.\n' * 90)[:4000]
PATHS = {"chat": "/chat/completions", "anthropic": "/v1/messages", "responses": "/responses"}
CASES = [("chat", 0), ("anthropic", 0), ("responses", 0), ("chat", 1), ("anthropic", 1)]
Event = dict[str, Any]
marks: list[float] = []


def chat_reply(call: Event | None, pieces: int) -> Iterator[Event]:
    head = {"id": "r", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    deltas: list[Event] = [{"role": "assistant"}, *[{"content": "text "}] * pieces]
    if call:
        function = {"name": call["name"], "arguments": call["arguments"]}
        deltas += [
            {
                "tool_calls": [
                    {"index": 0, "id": call["id"], "type": "function", "function": function}
                ]
            }
        ]
    for delta in [*deltas, {}]:
        yield head | {
            "choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}]
        }
    yield head | {
        "choices": [],
        "usage": {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18},
    }


def anthropic_reply(call: Event | None, pieces: int) -> Iterator[Event]:
    usage = {"input_tokens": 9, "output_tokens": 9}
    start = {"id": "r", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield {"type": "message_start", "message": start | {"usage": usage}}
    blocks = [({"type": "text", "text": ""}, [{"type": "text_delta", "text": "text "}] * pieces)]
    if call:
        use = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": {}}
        blocks += [(use, [{"type": "input_json_delta", "partial_json": call["arguments"]}])]
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    yield from ({"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"})


def responses_reply(call: Event | None, pieces: int) -> Iterator[Event]:
    yield from [
        {"type": "response.output_text.delta", "output_index": 0, "delta": "text "}
    ] * pieces
    items = [{"type": "message", "content": [{"type": "output_text", "text": "text " * pieces}]}]
    items += [{"type": "function_call", "call_id": call["id"], **call}] if call else []
    yield from ({"type": "response.output_item.done", "item": each} for each in items)
    usage = {"input_tokens": 9, "output_tokens": 9}
    yield {"type": "response.completed", "response": {"output": items, "usage": usage}}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        turn = self.rfile.read(int(self.headers["content-length"])).count(b"He said") // PAGE.count(
            "He said"
        )
        _, pause, route = self.path.split("/", 2)
        wire = next(name for name, path in PATHS.items() if f"/{route}".startswith(path))
        call = {"id": f"c{turn}", "name": "read_0", "arguments": '{"topic": "a", "pages": 2}'}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        events = globals()[f"{wire}_reply"](
            call if turn < TURNS else None, PIECES if turn >= WARM else 1
        )
        named = ((f"event: {each['type']}\n" if "type" in each else "", each) for each in events)
        texts = [f"{name}data: {json.dumps(event)}\n\n" for name, event in named]
        for text in [*texts, *["data: [DONE]\n\n"] * (wire == "chat"), ""]:
            self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())
            if pause != "0" and turn >= WARM:
                time.sleep(int(pause) / 1000)

    def log_message(self, *_: object) -> None:
        pass


def reader(number: int) -> Callable[..., Any]:
    async def read(topic: str, pages: int = 1, in_full: bool = False) -> str:
        """Read about a topic in one of the archives.

        Args:
            topic: What to read about.
            pages: How many pages to return.
            in_full: Whether to include the notes.
        """
        marks.append(time.process_time())
        return PAGE

    read.__name__ = f"read_{number}"
    return read


TOOLS = [reader(number) for number in range(20)]


async def by_hand(url: str, wire: str) -> AsyncIterator[str]:
    """The SDKs' HTTP library. Each message is encoded once, and nothing is checked."""
    import httpx2

    tools = json.dumps([{"name": each.__name__, "description": each.__doc__} for each in TOOLS])
    history = [b'"Go."']
    async with httpx2.AsyncClient() as http:
        for _ in range(TURNS + 1):
            body, text = b'{"tools":%s,"messages":[%s]}' % (tools.encode(), b",".join(history)), []
            async with http.stream("POST", url + PATHS[wire], content=body) as response:
                async for line in response.aiter_lines():
                    event = json.loads(line[6:]) if line.startswith("data: {") else {}
                    delta = (event.get("choices") or [event])[0].get("delta") or {}
                    if (
                        piece := delta
                        if isinstance(delta, str)
                        else delta.get("content") or delta.get("text")
                    ):
                        text.append(piece)
                        yield piece
            history.append(json.dumps(["".join(text), await TOOLS[0]("a")]).encode())


async def ours(url: str, wire: str) -> AsyncIterator[str]:
    from statemachine_agent import Agent, TextDelta, models
    from statemachine_agent.middleware import MaxTurns, Timeout, TokenBudget

    kinds = {"chat": models.OpenAIChatModel, "anthropic": models.AnthropicModel}
    model = kinds.get(wire, models.OpenAIResponsesModel)("m", url, "none")
    stack = [Timeout(600), MaxTurns(TURNS + 1), TokenBudget(10**9)]
    async for event in Agent(model, TOOLS, middleware=stack).astream("Go."):
        if isinstance(event, TextDelta):
            yield event.text


async def agno(url: str, wire: str) -> AsyncIterator[str]:
    from agno.agent import Agent

    if wire == "chat":
        from agno.models.openai import OpenAIChat

        model = OpenAIChat(id="m", base_url=url, api_key="none")
    else:
        from agno.models.anthropic import Claude

        model = Claude(id="m", api_key="none", client_params={"base_url": url})
    async for event in Agent(model=model, tools=TOOLS, telemetry=False).arun("Go.", stream=True):
        if event.event == "RunContent" and event.content:
            yield event.content


async def measure(who: str, url: str, wire: str) -> float:
    marks.clear()
    text = "".join([piece async for piece in globals()[who](url, wire)])
    assert text.count("text ") == WARM + (TURNS + 1 - WARM) * PIECES, text.count("text ")
    return median(b - a for a, b in pairwise(marks[WARM:TURNS])) * 1000


def ask(client: subprocess.Popen[str], url: str, wire: str) -> float:
    print(url, wire, file=client.stdin, flush=True)
    return float(client.stdout.readline())


def row(title: str, rounds: list[list[float]]) -> None:
    """Print each client's median, and the median of the rounds' ratios with their quartiles."""
    times = [f"{median(each):.1f}" for each in zip(*rounds, strict=True)]
    ratios = [[each[1] / each[other] for each in rounds] for other in range(0, len(times), 2)]
    spreads = ["{1:.2f} ({0:.2f} to {2:.2f})".format(*quantiles(each)) for each in ratios]
    print(f"| {' | '.join([title, *times, *[''] * (3 - len(times)), *spreads])} |", flush=True)


def compare(rounds: int) -> None:
    """The clients stay alive and take turns, so that a slow spell of the machine hits all alike."""
    os.environ.update(AGNO_TELEMETRY="false", NO_PROXY="127.0.0.1")
    print("| ms of CPU a streamed turn | by hand | ours | Agno | ours / by hand | ours / Agno |")
    with ExitStack() as cleanup:
        server, *clients = (
            cleanup.enter_context(process(__file__, name))
            for name in ("serve", "by_hand", "ours", "agno")
        )
        port = server.stdout.readline().strip()
        for wire, pause in CASES:
            url, asked = f"http://127.0.0.1:{port}/{pause}", clients[: 2 + (wire != "responses")]
            # The first round imports the SDKs, and is left out.
            count = 1 + (max(2, rounds // 3) if pause else rounds)
            times = [[ask(each, url, wire) for each in asked] for _ in range(count)]
            row(wire + ", 1 ms between pieces" * pause, times[1:])


if __name__ == "__main__":
    cores, role = sorted(os.sched_getaffinity(0)), sys.argv[1] if sys.argv[1:] else "15"
    if role.isdigit():
        compare(int(role))
    elif role == "serve":
        os.sched_setaffinity(0, cores[-1:])
        http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        print(http.server_port, flush=True)
        http.serve_forever()
    else:
        os.sched_setaffinity(0, cores[:1])
        with asyncio.Runner() as runner:
            for line in sys.stdin:
                print(runner.run(measure(role, *line.split())), flush=True)
