"""Random policies, with keys, phases and sub-agents, and hostile runs of them under an oracle."""

import asyncio
import inspect
import random
from itertools import count

from statemachine_agent import (
    Agent,
    Context,
    Refused,
    Run,
    Tool,
    ToolCall,
    ToolCallEnded,
    ToolError,
    last_run,
)
from statemachine_agent.middleware import Approval, MaxTurns, Timeout
from statemachine_agent.policy import (
    APPROVED,
    USER,
    Fact,
    From,
    Holds,
    Phase,
    Phases,
    Policy,
    Require,
)
from statemachine_agent.testing import FakeClock, FunctionModel, reply

from .oracle import KEYS, Oracle

TOOLS = ["t0", "t1", "t2", "t3", "t4"]
KEYED = TOOLS[:3]
WORDS = ("said", "found", "other")


def is_small(size: int) -> bool:
    return size < 5


def is_good(result: dict) -> bool:
    return result["good"]


def reading(fact):
    """A function whose one parameter is named after the fact."""

    def is_big(**facts):
        return facts[fact.name]["big"]

    only = inspect.Parameter(fact.name, inspect.Parameter.KEYWORD_ONLY, annotation=dict)
    is_big.__signature__, is_big.reads = inspect.Signature([only]), fact
    is_big.__annotations__ = {fact.name: dict}
    return is_big


class World:
    """One random agent. `candidates` are rules to try to prove, and `broken` is what runs broke."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.clock, self.tickets = FakeClock(), count()
        self.facts = [self._fact(f"f{number}") for number in range(dice.randint(2, 4))]
        self.readers = {fact: reading(fact) for fact in self.facts}
        helpers = [f"helper{number}" for number in range(dice.choice([0, 0, 1, 2]))]
        self.phases = self._phases([*TOOLS, *helpers]) if dice.random() < 0.4 else []
        self.rules = self._rules(dice.randint(2, 5), self.phases)
        self.candidates = self._rules(12, self.phases)
        self.rules_of = {name: self._rules(dice.choice([0, 0, 2]), []) for name in helpers}
        for rules in self.rules_of.values():
            rules[:] = [each for each in rules if "done" not in each.tools]
        tools = self._tools(None)
        for name, rules in self.rules_of.items():
            stack = [MaxTurns(5), *[Policy(*rules)] * bool(rules)]
            helper = Agent(self._model(name), self._tools(name), middleware=stack, clock=self.clock)
            tools.append(helper.as_tool(name, "Helps.", pauses=dice.random() < 0.7))
        stack = [MaxTurns(12), Timeout(tool_call=50), Policy(*self.rules)]
        stack += [Phases(*self.phases)] if self.phases else []
        stack += [Approval([dice.choice(TOOLS)])] if dice.random() < 0.2 else []
        dice.shuffle(stack)
        self.agent = Agent(self._model(None), tools, middleware=stack, clock=self.clock)
        self.script = None

    def _fact(self, name):
        dice, per = self.dice, "key" if self.dice.random() < 0.4 else None
        return Fact(
            name,
            dice.sample(TOOLS, dice.choice([1, 1, 2])),
            until=dice.sample(TOOLS, dice.choice([0, 1, 1, 2])),
            per=per,
            key=str.lower if per and dice.random() < 0.3 else None,
            when=is_good if dice.random() < 0.25 else None,
            even_if_failed=dice.random() < 0.2,
        )

    def _phases(self, tools):
        dice, names = self.dice, ["p0", "p1", "p2"][: self.dice.randint(2, 3)]
        return [
            Phase(
                name,
                dice.sample(tools, dice.randint(2, len(tools) - 1)),
                to=dice.sample(names, dice.randint(0, 2)),
                on={tool: dice.choice(names) for tool in dice.sample(TOOLS, dice.randint(0, 1))},
            )
            for name in names
        ]

    def _rules(self, number, phases):
        rules = []
        for tool in self.dice.choices([*TOOLS, "done"], k=number):
            conditions = [self._condition(tool, phases) for _ in range(self.dice.choice([1, 1, 2]))]
            rules.append(Require(tool, *conditions))
        return rules

    def _condition(self, tool, phases, depth=0):
        dice = self.dice
        if depth < 2 and dice.random() < 0.25:
            one, other = (self._condition(tool, phases, depth + 1) for _ in range(2))
            return one | other if dice.random() < 0.7 else one & other
        facts = [each for each in self.facts if tool in KEYED or not each.per]
        choices = [*facts, *facts, *(~each for each in facts), *phases, *(~p for p in phases)]
        choices += [each & self.readers[each] for each in facts[:1]]
        if tool != "done":
            sources = dice.sample([USER, *TOOLS[3:]], dice.randint(1, 2))
            choices += [APPROVED, Holds(is_small), From("word", *sources)]
        return dice.choice(choices or [self._plain()])

    def _plain(self):
        self.facts.append(fact := Fact(f"f{len(self.facts)}", "t0"))
        self.readers[fact] = reading(fact)
        return fact

    def _tools(self, helper):
        def made(name):
            async def plain(context: Context, ticket: int, size: int, word: str):
                return await self._work(helper, name, context)

            async def keyed(context: Context, ticket: int, size: int, word: str, key: str):
                return await self._work(helper, name, context)

            return Tool(keyed if name in KEYED else plain, name=name, description="Works.")

        return [made(name) for name in TOOLS]

    def _model(self, helper):
        def respond(request):
            dice, names = self.dice, [each.name for each in request.tools]
            if self.script is not None:
                is_next = self.script and self.script[0] != "done"
                if not is_next or (helper and self._is_the_tops_turn()):
                    return "Done."
                return reply(self._call(self.script.pop(0)))
            if dice.random() < (0.3 if helper else 0.12):
                return "Done."
            names += [dice.choice(TOOLS)]  # It may be one that the phase hides.
            return reply(
                *(self._call(dice.choice(names)) for _ in range(dice.choice([1, 1, 2, 4])))
            )

        return FunctionModel(respond)

    def _is_the_tops_turn(self):
        return self.script[0] not in TOOLS or self.dice.random() < 0.3

    def _call(self, name):
        arguments = self._arguments(name) if name in TOOLS else {}
        return ToolCall("same", name, {"task": "said found"} if "helper" in name else arguments)

    def _arguments(self, name):
        dice = self.dice
        given = {
            "ticket": next(self.tickets),
            "size": dice.randrange(10),
            "word": dice.choice(WORDS),
        }
        return given | ({"key": dice.choice(KEYS)} if name in KEYED else {})

    async def _work(self, helper, name, context):
        dice, arguments, oracles = self.dice, context.call.arguments, [self.oracle]
        self._check(name, arguments, [*self.rules, *self.candidates], self.oracle)
        if helper:
            oracles.append(self.below.setdefault(context.run.id, Oracle(self.facts)))
            self._check(name, arguments, self.rules_of[helper], oracles[1])
        elif not self.oracle.offers(name):
            self.broken.add("phases")
        for each in oracles:
            each.start(name, arguments.get("key"))
        self.ran += 1
        status, result, luck = "unknown", None, dice.random()
        try:
            if luck < 0.02 and self.crashes:
                self.task.cancel()
            await self.clock.sleep(100 if luck < 0.1 else dice.choice([0, 1, 2, 20]))
            status = "failed" if luck < 0.25 else "ok"
            if status == "failed":
                raise ToolError("It broke: found.")
            word = dice.choice([each for each in WORDS if each != arguments["word"]])
            flags = {"good": dice.random() < 0.7, "big": dice.random() < 0.7}
            return (result := {"key": dice.choice([*KEYS, None]), "word": word, **flags})
        finally:
            for each in oracles:
                each.end(name, arguments.get("key"), status, result, is_own=not helper)

    def _check(self, name, arguments, rules, oracle):
        is_approved = arguments in self.allowed
        for rule in (each for each in rules if name in each.tools):
            if not all(oracle.holds(each, arguments, is_approved) for each in rule.conditions):
                self.broken.add(rule)

    def _observe(self, event):
        if isinstance(event, Refused):
            self.refused += 1
            if not self._has_cause(event):
                self.broken.add(f"the freedom of a call that meets {event.rule}")
        is_move = isinstance(event, ToolCallEnded) and event.call.name.startswith("go_to_")
        if is_move and not event.result.is_error:
            self.broken |= set() if self.oracle.offers(event.call.name) else {"phases"}
            self.oracle.end(event.call.name, None, "ok", None)

    def _has_cause(self, refusal):
        call, below = refusal.call, self.below.get(refusal.run.id) or Oracle(self.facts)
        if refusal.rule.startswith("phase "):
            return not self.oracle.offers(call.name)
        is_approved = call.arguments in self.allowed
        holders = [(self.rules, self.oracle), *((each, below) for each in self.rules_of.values())]
        return any(
            not oracle.holds(condition, call.arguments, is_approved)
            for rules, oracle in holders
            for rule in rules
            if repr(rule) == refusal.rule
            for condition in rule.conditions
        )

    async def play(self, script=None, crashes=True):
        """A conversation of one or two runs, saved and loaded at each pause and each crash."""
        self.oracle, self.below, self.allowed = Oracle(self.facts, self.phases), {}, []
        self.script, self.broken, self.ran, self.refused = script, set(), 0, 0
        runs, self.crashes = [], crashes
        for _ in range(1 if script else self.dice.choice([1, 1, 2])):
            run = self.agent.start("I said so.", runs[-1].messages if runs else ())
            while not run.finished:
                self.task = asyncio.ensure_future(self._until_it_rests(self._decided(run)))
                run = Run.from_json((await self.task).to_json())
            if run.answer is not None:
                self._check("done", {}, [*self.rules, *self.candidates], self.oracle)
            runs.append(run)
        return runs

    async def _until_it_rests(self, run):
        try:
            return await self.agent.arun(run, on_event=self._observe)
        except asyncio.CancelledError as crash:
            return last_run(crash)

    def _decided(self, run):
        for call in run.pending:
            luck = self.dice.random()
            arguments = self._arguments(call.name) if luck < 0.15 else call.arguments
            if luck < 0.8:
                self.allowed.append(arguments)
            run = run.allow(call.id, arguments) if luck < 0.8 else run.deny(call.id)
        return run
