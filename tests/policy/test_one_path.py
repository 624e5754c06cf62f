"""An empty policy changes nothing, and under a rule no stack of middleware pays twice.

CASES=10000 runs the long version.
"""

import asyncio
import os
import random
from collections import Counter

from statemachine_agent import (
    Agent,
    CallAdmitted,
    Context,
    Halt,
    OutcomeUnknown,
    Run,
    ToolCall,
    ToolError,
    last_run,
    tool,
)
from statemachine_agent import middleware as m
from statemachine_agent.core.engine import call as engine
from statemachine_agent.core.values import call as lifecycle
from statemachine_agent.policy import Fact, Policy, Require, audit
from statemachine_agent.testing import FakeClock, FunctionModel, reply

from .. import wrappers
from ..cast import hooked

SEEDS = range(int(os.environ.get("CASES", 150)))
ONCE = Require("refund", ~Fact("refunded", after="refund", per="order_id"))


class Crash(BaseException): ...


class Trial:
    """One random agent, and one run of it. With one seed, only the policy differs."""

    def __init__(self, seed, *policy):
        self.dice, self.clock = random.Random(seed), FakeClock()
        self.entered, self.paid, self.events = [], Counter(), []
        tools = [self.refund, tool(self.look_up, repeatable=True), self.ask_helper]
        self.helper = Agent(self._model(), tools[:2], middleware=self._stack(3), clock=self.clock)
        tools.append(self.helper.as_tool("clerk", "Works.", pauses=self.dice.random() < 0.7))
        stack = self._stack(6)
        place = self.dice.randint(0, len(stack))
        stack[place:place] = policy
        self.agent = Agent(self._model(), tools, middleware=stack, clock=self.clock)

    def _stack(self, turns):
        dice = self.dice
        choices = [
            m.ToolRetry(backoff=0),
            m.Timeout(tool_call=dice.choice([7.5, 30.5])),
            m.Timeout(dice.choice([40.5, 200.5])),
            m.Approval(["refund"]),
            m.Approval(["look_up"], decide=self._decide),
            m.ToolCallLimit(dice.randint(1, 8)),
            hooked(wrap_tool=self._veto, halts={"veto"}),
            wrappers.retrying,
            wrappers.twice,
            wrappers.hedging,
            wrappers.with_new_id,
            wrappers.with_one_id,
            wrappers.retrying_with(order_id="A"),
            wrappers.caching(),
        ]
        return [m.MaxTurns(turns), *dice.sample(choices, dice.randint(0, 4))]

    async def _decide(self, call):
        return self.dice.random() < 0.8

    async def _veto(self, step, call, call_next):
        try:
            return await call_next(step, call)
        finally:
            if self.dice.random() < 0.1:
                raise Halt("veto")

    def _model(self):
        async def respond(request):
            dice = self.dice
            if dice.random() < 0.2:
                return "Done."
            names = dice.choices([e.name for e in request.tools], k=dice.choice([1, 1, 2, 4]))
            return reply(*map(self._call, names), tokens=(10, 5))

        return FunctionModel(respond)

    def _call(self, name):
        if name == "clerk":
            return ToolCall("", name, {"task": "Do it."})
        return ToolCall("", name, {"order_id": self.dice.choice([*"ABCDE", 7])})

    async def _work(self, context, pays):
        self.entered.append((self.clock.now(), context.call))
        error = self.dice.choices(
            [
                None,
                ToolError("Busy.", retryable=True),
                TimeoutError(),
                OutcomeUnknown("?"),
                Crash(),
            ],
            [12, 4, 1, 1, 0.4],
        )[0]
        if pays and type(error) is not ToolError:
            self.paid[context.call.arguments["order_id"]] += 1
        await self.clock.sleep(self.dice.choice([0, 1, 2, 10]))
        if error:
            raise error
        return "Worked."

    async def refund(self, context: Context, order_id: str) -> str:
        return await self._work(context, pays=True)

    async def look_up(self, context: Context, order_id: str) -> str:
        return await self._work(context, pays=False)

    async def ask_helper(self, context: Context, order_id: str) -> str:
        return (await self.helper.arun("Help.", parent=context)).state

    def _observe(self, event):
        if not isinstance(event, CallAdmitted):
            self.events.append((type(event), event.depth, getattr(event, "call", None)))

    async def run(self):
        """It is saved and loaded at each pause and each crash."""
        run = self.agent.start("Go.")
        for _ in range(12):
            for call in run.pending if run.state == "paused" else ():
                decisions = [run.allow(call.id), run.deny(call.id), run.answer_call(call.id, "Ok.")]
                [run] = self.dice.choices(decisions, [8, 1, 1])
            try:
                run = await self.agent.arun(run, on_event=self._observe)
            except Crash as crash:
                run = last_run(crash)
                # A real crash would leave no sub-agent winding down beside the resumed run.
                others = asyncio.all_tasks() - {asyncio.current_task()}
                await asyncio.gather(*others, return_exceptions=True)
            run = Run.from_json(run.to_json())
            if run.finished:
                break
        return run


def seen_by_a_program(seed, *policy):
    trial = Trial(seed, *policy)
    run = asyncio.run(trial.run())
    calls = [(e.call, e.status, e.attempts, e.result, e.depth, e.id) for e in run.calls()]
    stories = [s and (s.status, s.attempts, s.judged) for s in (e.story for e in run.messages)]
    hops = [(hop.source, hop.dest, hop.elapsed, hop.unrun, hop.edited) for hop in run.path]
    return trial.entered, calls, stories, hops, trial.events, (run.reason, run.answer)


def differing(seeds):
    return (each for each in seeds if seen_by_a_program(each) != seen_by_a_program(each, Policy()))


def test_an_empty_policy_changes_nothing_but_its_own_events():
    assert list(differing(SEEDS)) == []


def paying_twice(seeds):
    for seed in seeds:
        trial = Trial(seed, Policy(ONCE))
        run = asyncio.run(trial.run())
        recorded = Counter(a.call.name for each in run.calls() for a in each.attempts)
        entered = Counter(call.name for _, call in trial.entered)
        if max(trial.paid.values(), default=0) > 1 or entered - recorded or audit(trial.agent, run):
            yield seed


def test_no_order_is_refunded_twice_and_every_attempt_is_on_record():
    assert list(paying_twice(SEEDS)) == []


def test_the_trial_takes_every_move_of_the_table(monkeypatch):
    taken = set()

    def noting(before, after):
        taken.add((lifecycle.state_of(before), lifecycle.state_of(after)))
        return after

    monkeypatch.setattr(lifecycle, "_checked", noting)
    for seed in range(150):
        asyncio.run(Trial(seed).run())
    assert lifecycle.MOVES.keys() - taken == set()


def test_the_property_fails_if_judges_take_every_call_down_their_own_path(monkeypatch):
    monkeypatch.setattr("statemachine_agent.core.engine.judges.Judges.govern", lambda *_: True)
    assert next(differing(range(150)), None) is not None


def test_the_property_fails_if_every_retry_is_taken_to_be_safe(monkeypatch):
    monkeypatch.setattr(engine, "_is_repeat", lambda active, *_: bool(active.slot.attempts))
    assert next(paying_twice(range(150)), None) is not None
