"""How each cost grows when its input is ten times as large. About 10 is linear, and 1 is constant.

python benchmarks/growth.py
"""

import asyncio
import gc
import json
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from statistics import median
from typing import Any

from full_stack import built_in

from statemachine_agent import Agent, Message, Middleware, Request, ToolCall
from statemachine_agent import middleware as m
from statemachine_agent.models.anthropic_reply import AnthropicReply
from statemachine_agent.models.chat_reply import ChatReply
from statemachine_agent.models.chat_request import chat_body
from statemachine_agent.models.servers import Server
from statemachine_agent.policy import APPROVED, Fact, Policy, Require
from statemachine_agent.stores import Conversation, Save, SQLiteStore
from statemachine_agent.testing import FunctionModel, ScriptedModel, call, reply

FOLDER, _numbers = tempfile.TemporaryDirectory(), count()
Work = Callable[[], object]
ROUNDS = 5


def new_file() -> str:
    return f"{FOLDER.name}/{next(_numbers)}.db"


def streamed(kind: str, size: int) -> Work:
    piece = "word " * 14
    deltas: dict[str, Any] = {
        "arguments": {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]},
        "reasoning": {"reasoning": piece, "reasoning_details": [{"type": "text", "text": piece}]},
        "reasoning in the text": {"content": piece},
    }
    events = [{"choices": [{"delta": each}]} for each in ({"content": "<think>"}, deltas.get(kind))]
    if kind not in deltas:
        block = {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"}}
        delta = {"type": "thinking_delta", "thinking": piece}
        events = [block, {"type": "content_block_delta", "index": 0, "delta": delta}]
    first, rest = (json.dumps(each).encode() for each in events)

    def read() -> object:
        reader = (
            ChatReply("v", 10**9, False) if kind in deltas else AnthropicReply("v", 10**9, str, "")
        )
        reader.expect_markup(Request())
        for data in (first, *[rest] * (size // len(piece))):
            reader.add_event(b"", data)
        return reader.cut_off()

    return read


async def add(a: int, b: int) -> int:
    return a + b


def batch(stack: Callable[[], list[Middleware]], size: int) -> Work:
    calls = [call("add", a=number, b=1) for number in range(size)]
    model = ScriptedModel([reply(*calls), "Done.", "Done."])
    agent = Agent(model, [add], middleware=[m.MaxTurns(2), *stack()])

    async def work() -> None:
        run = await agent.arun("Go.")
        if run.pending:
            for each in run.pending:
                run = run.allow(each.id)
            run = await agent.arun(run)
        assert sum(each.status == "ok" for each in run.calls()) == size

    return lambda: asyncio.run(work())


def request_of(size: int) -> Work:
    calls = [ToolCall(f"c{number}", "add", {}) for number in range(size)]
    messages = [Message("assistant", "", calls), *(each.result("1") for each in calls)]
    return partial(chat_body, Request(messages=messages), "v", Server())


def page_of(size: int) -> Work:
    store = SQLiteStore(new_file())
    run = Agent(ScriptedModel(["Hi."]), middleware=[Save(store)]).run("Go.")
    copy = """INSERT INTO fields
        SELECT ?1, name, replace(value, ?3, ?4), format FROM fields WHERE record = ?2"""
    saved = store.runs()[0]["saved"]
    with closing(sqlite3.connect(store.address)) as db, db:
        db.executemany(copy, ((f"r{n}", run.id, repr(saved), repr(saved - n)) for n in range(size)))
    return lambda: store.runs(50)


def queries_of_a_message(exchanges: int) -> int:
    class Counting(SQLiteStore):
        queries = 0

        def _connected(self, to_write: bool = False) -> Any:
            self.queries += not to_write
            return super()._connected(to_write)

    store, agent = Counting(new_file()), Agent(FunctionModel(lambda _: "Hi."))
    for _ in range(exchanges):
        store.queries = 0
        Conversation(store, "a").run(agent, "Hello.")
    return store.queries


def seconds(work: Work) -> float:
    gc.collect()
    began = time.process_time()
    work()
    return time.process_time() - began


def cases() -> Iterator[tuple[str, Callable[[int], Work], int]]:
    for kind in ("arguments", "reasoning", "reasoning in the text", "Anthropic's thinking"):
        yield f"streamed {kind}, 0.7 to 7 MB", partial(streamed, kind), 700_000
    keyed = Fact("added", "add", per="a")
    stacks: dict[str, Callable[[], list[Middleware]]] = {
        "no middleware": list,
        "Save": lambda: [Save(new_file())],
        "Approval by a person": lambda: [m.Approval(["add"])],
        "a policy": lambda: [Policy(Require("add", ~keyed))],
        "a policy that asks": lambda: [Policy(Require("add", APPROVED))],
        "every built-in middleware": lambda: [
            each
            for each in built_in(tempfile.mkdtemp(dir=FOLDER.name))
            if not isinstance(each, m.CostBudget)
        ],
    }
    for name, stack in stacks.items():
        yield f"150 to 1,500 calls in one reply, with {name}", partial(batch, stack), 150
    yield "a request with 150 to 1,500 calls in one reply", request_of, 150
    yield "a page of 50 runs, out of 10,000 to 100,000", page_of, 10_000


def main() -> bool:
    ratios = []
    for title, prepare, size in cases():
        if any(word not in title for word in sys.argv[1:]):
            continue
        # The two sizes take turns, so that a slow spell of the machine falls on both.
        rounds = [[seconds(prepare(each)) for each in (size, 10 * size)] for _ in range(ROUNDS)]
        ratios.append(median(large / small for small, large in rounds))
        large = median(large for _, large in rounds)
        print(f"| {title} | {large * 1000:,.1f} ms | {ratios[-1]:.1f} |", flush=True)
    early, late = map(queries_of_a_message, (50, 500))
    print(f"| queries for one message, exchange 50 to 500 | {late} | {late / early:.1f} |")
    return max(ratios) <= 15 and late == early


if __name__ == "__main__":
    with FOLDER:
        sys.exit(None if main() else "A cost grows faster than its input.")
