"""A model and tools that do everything wrong, and keep a true record of what they did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from statemachine_agent import ModelError, Reply, Request, Tool, ToolCall, ToolError, Usage, tool

from .fake_clock import FakeClock

# The kinds of reply that an erratic model gives, with their relative weights.
_MOODS = {
    "calls": 12,
    "text": 3,
    "done": 3,
    "error": 3,
    "cut": 1,
    "empty": 1,
    "refusal": 0.5,
    "continue": 1,
}
_NAMES = ("work", "work", "work", "flaky", "slow", "alone", "verbose", "no.such tool", "")
_BROKEN: tuple[Any, ...] = ("", "null", "x = 1", '{"ticket":', "[1]", {"ticket": "x"}, {"other": 1})
_ANSWERS: tuple[Any, ...] = ({}, {"answer": "Done."}, {"answer": 3})
_TEXTS = (
    "An answer.",
    "42",
    "LOUD",
    'a "quote" \\ <b> \u4e2d\u6587 \U0001f600\n',
    "ann@example.com",
)


class World:
    """The model, tools, clock and random numbers of one hostile run, all made from a seed.

    It records what really happened, for `broken_rules` to compare with the run. Most calls carry a
    unique number, their ticket, by which the tools record which calls ran.
    """

    def __init__(self, seed: int, own_calls: Sequence[ToolCall] = ()) -> None:
        self.dice = Random(seed)
        self.own_calls = own_calls
        """The user's calls, which the model makes among its own."""
        self.clock = FakeClock()
        self.requests: list[Request] = []
        self.billed = 0
        """What a vendor would charge, in tokens."""
        self.all_reported = True
        """Whether the model has reported the usage of every call that it billed."""
        self.tickets = 0
        """How many tickets have been given out."""
        self.usable: set[int] = set()
        """The tickets of calls that may run, as their reply was neither cut off nor a refusal."""
        self.ran: Counter[tuple[str, object]] = Counter()
        """How often each call ran, by the name of its function and its ticket."""
        self.tools = self._tools()

    def model(self, name: str = "hostile") -> HostileModel:
        return HostileModel(self, name)

    def stand_in(self, name: str) -> Tool[..., Any]:
        """A tool that takes any arguments, and may fail or hang."""

        async def work(**_: Any) -> str:
            await self.clock.sleep(self.dice.choice([0, 0, 1, 1000]))
            if self.dice.random() < 0.3:
                raise self.dice.choice([ValueError("bad"), ToolError("No."), TimeoutError()])
            return "ok"

        return Tool(work, name=name)

    def _tools(self) -> list[Callable[..., Any]]:
        async def work(ticket: int) -> str:
            self.ran["work", ticket] += 1
            if self.dice.random() < 0.3:
                raise self.dice.choice([ValueError("bad"), ToolError("No."), TimeoutError()])
            return "ok"

        @tool(repeatable=True)
        async def flaky(ticket: int) -> int:
            self.ran["flaky", ticket] += 1
            return 1 // self.dice.randrange(2)

        async def slow(ticket: int) -> None:
            self.ran["slow", ticket] += 1
            await self.clock.sleep(self.dice.choice([1, 20, 1000]))

        async def verbose(ticket: int) -> str:
            self.ran["verbose", ticket] += 1
            return "word " * self.dice.choice([10, 1000])

        async def poll() -> str:
            return "no news"

        return [work, flaky, slow, verbose, poll, tool(work, name="alone", alone=True)]


class HostileModel:
    """A model that misbehaves at random, except that it counts its input and obeys the output cap.

    Exact budgets rely on those two. An "erratic" one gives every kind of reply, an "endless" one
    keeps making calls, and a "stuck" one keeps making the same call.
    """

    def __init__(self, world: World, name: str) -> None:
        self.name = name
        self._world = world
        self._temper = world.dice.choice(["erratic", "erratic", "endless", "stuck"])

    async def count_tokens(self, request: Request) -> int:
        sizes = (len(each.content) + 30 * len(each.tool_calls) for each in request.messages)
        return 40 + 10 * len(request.tools) + (len(request.system) + sum(sizes)) // 4

    async def complete(self, request: Request) -> Reply:
        world, dice = self._world, self._world.dice
        world.requests.append(request)
        given = await self.count_tokens(request)
        world.billed += given  # A call that is cancelled from here on costs its input.
        if dice.random() < 0.15:
            # If the call is cancelled during this sleep, its usage is never reported.
            reported, world.all_reported = world.all_reported, False
            await world.clock.sleep(dice.choice([1, 20, 1000]))
            world.all_reported = reported
        [mood] = dice.choices(list(_MOODS), list(_MOODS.values()))
        mood = mood if self._temper == "erratic" else "calls"
        if mood == "error":
            usage = dice.choice([None, Usage(given, min(5, request.max_tokens))])
            world.billed += (usage.total_tokens if usage else 0) - given
            wait = dice.choice([None, None, 2, 3600])
            raise ModelError("hostile", dice.random() < 0.8, retry_after=wait, usage=usage)

        wanted = dice.choice([1, 30, 30, 300, 2000])
        reply = self._say("cut" if wanted > request.max_tokens else mood)
        usage = Usage(given, min(wanted, request.max_tokens))
        world.billed += usage.output_tokens
        if wanted == 1 and dice.random() < 0.5:
            world.all_reported = False
            return reply
        return reply.replace(usage=usage)

    def _say(self, mood: str) -> Reply:
        """A random reply of the kind `mood`, without its usage."""
        dice, first = self._world.dice, self._world.tickets
        text = dice.choice(_TEXTS) if mood == "text" or dice.random() < 0.5 else ""
        count = {"calls": dice.randint(1, 4), "text": 0, "empty": 0}.get(mood, dice.randrange(3))
        calls = [self._call() for _ in range(count)]
        if mood == "done":
            answer = dice.choice(_ANSWERS)
            calls.insert(dice.randrange(len(calls) + 1), ToolCall("d", "done", answer))
        if mood not in ("cut", "refusal"):
            self._world.usable.update(range(first, self._world.tickets))
        stops: dict[str, Any] = {"cut": "length", "refusal": "refusal", "continue": "continue"}
        vendor = {"hostile": {"signature": dice.random()}} if dice.random() < 0.3 else None
        text = "" if mood == "empty" else text
        return Reply(text, calls, None, stops.get(mood, "end"), vendor=vendor)

    def _call(self) -> ToolCall:
        """A random call, which may have broken arguments, an unknown tool or a reused id."""
        world, dice = self._world, self._world.dice
        if self._temper == "stuck":
            return ToolCall("same", "poll")
        if world.own_calls and dice.random() < 0.4:
            own = dice.choice(world.own_calls)
            return own if dice.random() < 0.8 else own.replace(arguments=dice.choice(_BROKEN))
        ticket, world.tickets = world.tickets, world.tickets + 1
        arguments = {"ticket": ticket} if dice.random() < 0.8 else dice.choice(_BROKEN)
        name = dice.choice([*_NAMES, "delegate"])
        if name == "delegate":
            arguments = {"task": "A part of the goal."}
        return ToolCall(dice.choice(["", "same", f"id{ticket}"]), name, arguments)
