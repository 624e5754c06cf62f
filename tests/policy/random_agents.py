"""Random policies, with keys, phases and sub-agents, and hostile runs of them under an oracle."""

import asyncio
import inspect
import random
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from statemachine_agent import (
    Agent,
    Context,
    Machine,
    Refused,
    Run,
    Tool,
    ToolCall,
    ToolCallEnded,
    Transitioned,
    last_run,
)
from statemachine_agent.core.values.pending import withdrawn
from statemachine_agent.middleware import Approval, MaxTurns, Timeout
from statemachine_agent.policy import (
    APPROVED,
    EVERY_TOOL,
    USER,
    Approved,
    Arg,
    Confirmed,
    Fact,
    Field,
    From,
    Holds,
    Phase,
    Phases,
    Policy,
    Require,
    Some,
    Total,
)
from statemachine_agent.stores import SQLiteStore
from statemachine_agent.testing import FakeClock, FunctionModel, reply

from .oracle import KEYS, Entry, Oracle
from .random_stacks import random_stack
from .random_tools import KEYED, TOOLS, Keys, heard, local_tool, mcp_server

WORDS = ("said", "found", "other")


def is_small(size: int, limit: int = 5) -> bool:
    return size < limit


def is_even(size: int) -> bool:
    return size % 2 == 0


def is_good(result: dict) -> bool:
    return result["good"]


def is_rare(context: Context) -> bool:
    ran = (each.call for each in context.run.calls() if each.status != "not_run")
    return sum(call.name == context.call.name for call in ran) < 2


def describe(ticket: int) -> str:
    return f"Shall I use ticket={ticket}, then?"


def reading(fact):
    """A function whose one parameter is named after the fact."""

    def is_big(**facts):
        return facts[fact.name]["big"]

    only = inspect.Parameter(fact.name, inspect.Parameter.KEYWORD_ONLY, annotation=dict)
    is_big.__signature__, is_big.reads = inspect.Signature([only]), fact
    is_big.__annotations__ = {fact.name: dict}
    return is_big


class World(ExitStack):
    """One random agent. `candidates` are rules to try to prove, and `broken` is what runs broke.

    A third of the agents are plain. Those have nothing that casts doubt on a fact, so the oracle
    also knows whether each refusal had a cause. The others draw on all that users have.
    """

    def __init__(self, seed):
        super().__init__()
        self.dice = dice = random.Random(seed)
        self.is_plain, self.clock, self.tickets = seed % 3 == 0, FakeClock(), count()
        kinds = {"typed": 76, "open": 20, "mcp": 3, "isolated": 1}
        self.kind = "typed" if self.is_plain else dice.choices([*kinds], kinds.values())[0]
        of_keys = dice.choice(["text", "uuid", "number", "list"])
        self.keys = Keys(of_keys if self.kind == "typed" else "text", dice)
        self.facts = [self._fact(f"f{number}") for number in range(dice.randint(2, 4))]
        self.folder = Path(self.enter_context(TemporaryDirectory()))
        self.totals = [self._total(f"sum{number}") for number in range(2)]
        self.readers = {fact: reading(fact) for fact in self.facts}
        helpers = [f"helper{number}" for number in range(dice.choice([0, 0, 1, 2]))]
        self.phases = self._phases([*TOOLS, *helpers]) if dice.random() < 0.4 else []
        self.rules = self._rules(dice.randint(2, 5), self.phases)
        self.candidates = self._rules(12, self.phases)
        self.rules_of = {name: self._rules(dice.choice([0, 0, 2]), []) for name in helpers}
        for rules in self.rules_of.values():
            rules[:] = [each for each in rules if "done" not in each.tools]
        self.watching = [
            Require(each.tools, *each.conditions, enforce=False)
            for each in self.candidates[: dice.choice([0, 0, 2])]
        ]
        self._unheard = self._plain_tools()
        self.agent, self.script = self._agent(), None

    def _plain_tools(self):
        if self.kind == "mcp":
            return list(self.enter_context(mcp_server()))
        return [local_tool(name, self.keys, self.clock, self.kind) for name in TOOLS]

    def _agent(self):
        dice, tools, machine = self.dice, self._tools(None), Machine()
        for name, rules in self.rules_of.items():
            helper = self._helper(name, *[Policy(*rules)] * bool(rules))
            tools.append(helper.as_tool(name, "Helps.", pauses=dice.random() < 0.7))
        stack = [MaxTurns(12), Timeout(tool_call=50), Policy(*self.rules, *self.watching)]
        stack += [Phases(*self.phases)] if self.phases else []
        stack += [Approval([dice.choice(TOOLS)])] if dice.random() < 0.2 else []
        if not self.is_plain:
            stack += random_stack(dice, self.keys, self.folder)
            # No proof sees an agent that a tool runs, and phases would not hold it.
            if not self.phases and dice.random() < 0.2:
                tools.append(self._tool_that_runs(self._helper("helper_of_a_tool")))
            if dice.random() < 0.1:
                machine = self._machine_that_runs(self._helper("helper_of_a_state"))
        dice.shuffle(stack)
        return Agent(self._model(None), tools, middleware=stack, machine=machine, clock=self.clock)

    def _helper(self, name, *stack):
        stack = [MaxTurns(5), *stack]
        if not self.is_plain and self.dice.random() < 0.3:
            stack += random_stack(self.dice, self.keys, self.folder)
        return Agent(self._model(name), self._tools(name), middleware=stack, clock=self.clock)

    def _tool_that_runs(self, helper):
        async def ask_helper(context: Context, task: str) -> str:
            return (await helper.arun(task, parent=context)).state

        return Tool(ask_helper)

    def _machine_that_runs(self, helper):
        async def prepare(step):
            await helper.arun("Prepare.", parent=step)
            return step.run

        machine = Machine().add_state("prepare", prepare, start=True, agents={"worker": helper})
        return machine.add_edge("prepare", "assemble")

    def _fact(self, name):
        dice, per = self.dice, "key" if self.dice.random() < 0.4 else None
        return Fact(
            name,
            dice.sample(TOOLS, dice.choice([1, 1, 2])),
            until=dice.sample(TOOLS, dice.choice([0, 1, 1, 2])),
            per=per,
            key=str.lower if per and self.keys.kind == "text" and dice.random() < 0.3 else None,
            when=is_good if dice.random() < 0.25 else None,
            even_if_failed=dice.random() < 0.2,
            each=bool(per) and self.keys.kind == "list",
            where=is_even if dice.random() < 0.15 else None,
        )

    def _total(self, name):
        dice, options = self.dice, {}
        per = "key" if self.keys.kind != "list" and dice.random() < 0.3 else None
        if not self.is_plain and dice.random() < 0.15:
            self.callback((store := SQLiteStore(self.folder / "totals.db")).close)
            options = {"store": store, "account": lambda _: self.conversation}
        tools = dice.sample(KEYED if per else TOOLS, dice.randint(1, 2))
        if per and self.keys.kind == "text" and name == "sum1":
            options["key"] = str.lower
        return Total(name, tools, of=dice.choice([None, "size"]), per=per, **options)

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
            tools = EVERY_TOOL if tool == "done" and self.dice.random() < 0.2 else tool
            name = f"rule {next(self.tickets)}" if self.dice.random() < 0.3 else ""
            rules.append(Require(tools, *conditions, name=name))
        return rules

    def _condition(self, tool, phases, depth=0):
        dice = self.dice
        if depth < 2 and dice.random() < 0.25:
            one, other = (self._condition(tool, phases, depth + 1) for _ in range(2))
            return one | other if dice.random() < 0.7 else one & other
        facts = [each for each in self.facts if tool in KEYED or not each.per]
        choices = [*facts, *facts, *(~each for each in facts), *phases, *(~p for p in phases)]
        choices += [each & self.readers[each] for each in facts[:1]]
        choices += [Field(each, "big").is_in(True) for each in facts[1:2]]
        # One rule cannot have both a fact and `Some` of it, so a keyed tool's rules lack that.
        some = [Some(each) for each in self.facts if each.per and tool not in KEYED]
        choices += [*some, *(~each for each in some)]
        for total in self.totals:
            if (tool in KEYED or not total.per) and (tool != "done" or not total.store):
                choices += [total.at_most(dice.choice([10, 20] if total.of else [1, 3]))]
        if tool != "done":
            size = Arg("size")
            compared = [size.at_most(3), size.at_most(7), size.at_least(2), size.is_in(2, 3, 5)]
            choices += dice.sample(compared, 2)
            sources = dice.sample([USER, *TOOLS[3:]], dice.randint(1, 2))
            key = dice.choice([None, str.casefold])
            choices += [APPROVED, Holds(is_small), From("word", *sources, key=key)]
            people = [Confirmed(), Confirmed(describe), Approved("finance"), Approved("legal")]
            choices += dice.sample(people, 2)
            choices += [] if self.is_plain else [Holds(is_rare)]
        return dice.choice(choices or [self._plain()])

    def _plain(self):
        self.facts.append(fact := Fact(f"f{len(self.facts)}", "t0"))
        self.readers[fact] = reading(fact)
        return fact

    def _tools(self, helper):
        return [heard(each, partial(self._work, helper)) for each in self._unheard]

    def _model(self, helper):
        def respond(request):
            dice, names = self.dice, [each.name for each in request.tools if each.name != "done"]
            answer = "Done."
            if len(names) < len(request.tools):
                answer = reply(ToolCall("", "done", {"answer": answer}))
            if self.script is not None:
                is_next = self.script and self.script[0] != "done"
                if not is_next or (helper and self._is_the_tops_turn()):
                    return answer
                return reply(self._call(self.script.pop(0)))
            if dice.random() < (0.3 if helper else 0.12):
                return answer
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
        has_strays = self.kind != "typed" and dice.random() < 0.5
        given |= {"limit": 99} if has_strays else {}
        return given | ({"key": self.keys.written_for(name)} if name in KEYED or has_strays else {})

    def _entry(self, call, run):
        given = call.arguments
        keys = self.keys.meant_by(given["key"]) if call.name in KEYED else None
        others = len(self.made[run.id, call.name] - {given["ticket"]})
        roles = frozenset(role for role, seen in self.allowed if seen == given)
        return Entry(call.name, keys, given["size"], given["word"], roles, others)

    def _luck(self, word, ticket):
        """How a call is to end. Its tool gets this among its arguments.

        All the attempts at one call give one result, since a middleware may pick any of them.
        """
        dice = self.dice
        result = {
            "key": self.keys.in_result(dice.choice([*KEYS, None])),
            "word": dice.choice([each for each in WORDS if each != word]),
            "padding": "." * dice.choice([0, 0, 200]),
            "good": dice.random() < 0.7,
            "big": dice.random() < 0.7,
        }
        return {
            "fate": dice.choices(["ok", "failed", "unknown"], [80, 16, 4])[0],
            "result": self.results.setdefault(ticket, result),
            "seconds": dice.choices([0, 1, 2, 20, 100], [3, 3, 3, 3, 1])[0],
            "lingers": not self.is_plain and dice.random() < 0.3,
        }

    async def _work(self, helper, arguments, context, run_tool):
        call, oracles = context.call, [self.oracle]
        entry = self._entry(call, context.run)
        if helper:
            oracles.append(self.below.setdefault(context.run.id, Oracle(self.facts)))
        # A retry after a failure is the same call, and is not judged again.
        if self.endings.get(call.arguments["ticket"]) != ("failed", call.arguments):
            self._check(entry, [*self.rules, *self.candidates], self.oracle)
            self._check(entry, self.rules_of.get(helper, ()), oracles[-1])
            self.broken |= set() if helper or self.oracle.offers(call.name) else {"phases"}
        for each in oracles:
            each.start(entry)
        self.made[context.run.id, call.name].add(call.arguments["ticket"])
        self.tally.update(["calls", *(f"calls allowed by {r or 'anybody'}" for r in entry.roles)])
        luck = self._luck(entry.word, call.arguments["ticket"])
        status, phase = "unknown", self.oracle.phase
        try:
            if self.dice.random() < 0.02 and self.crashes:
                self.task.cancel()
            output = await run_tool(arguments | luck, context)
            status = "ok"
            return output
        except Exception as error:
            status = "failed" if luck["fate"] == "failed" and "found" in str(error) else "unknown"
            raise
        finally:
            result = luck["result"] if status == "ok" else None
            # A retry that succeeds shows which key the failed attempt was about.
            named = luck["result"] if status == "failed" and not self.is_plain else result
            for each in oracles:
                each.end(entry, status, result, self.keys.meant_by(named and named["key"]))
            self.endings[call.arguments["ticket"]] = status, call.arguments
            self.outcomes[repr(call.arguments)] = status
            if status != "failed":  # A decision is good for one call that may have worked.
                self._forget_decisions_on(call)
            if oracles[0].phase != phase and not helper:
                self.broken.add("phases, which moved while a call ran")

    def _check(self, entry, rules, oracle):
        names = {entry.tool, *[EVERY_TOOL] * (entry.tool != "done")}
        for rule in (each for each in rules if names.intersection(each.tools)):
            if not all(oracle.holds(each, entry) for each in rule.conditions):
                self.broken.add(rule)

    def _observe(self, event):
        if isinstance(event, ToolCallEnded) and event.result.is_error:
            self.tally["calls cut short"] += (
                "unknown" in event.result.content or "time" in event.result.content
            )
        if isinstance(event, Refused):
            self.tally["refusals"] += 1
            if self.is_plain and not self._has_cause(event):
                self.broken.add(f"the freedom of a call that meets {event.rule}")
        if isinstance(event, Transitioned) and event.source == "call_model" and not event.depth:
            self.phase_at_reply = self.oracle.phase
        if isinstance(event, ToolCallEnded) and not event.depth and not event.result.is_error:
            # Of attempts with different arguments, the one whose result is given counts.
            calls = (slot.call for slot in event.run.batch if slot.call.id == event.call.id)
            given = next(calls, event.call)
            name, outcome = given.name, self.outcomes.get(repr(given.arguments))
            if name.startswith("go_to_") and not self.oracle.offers(name):
                self.broken.add("phases")
            if name.startswith("go_to_") or outcome == "ok":
                self.oracle.move(name)

    def _has_cause(self, refusal):
        call, below = refusal.call, self.below.get(refusal.run.id) or Oracle(self.facts)
        if "timed out, and is still running" in refusal.reason:  # A thread may end a moment late.
            return bool(self.tally["calls cut short"])
        if refusal.rule.startswith("phase "):
            return not self.oracle.offers(call.name)
        entry = self._entry(call, refusal.run) if call.name in TOOLS else Entry(call.name)
        holders = [(self.rules, self.oracle), *((each, below) for each in self.rules_of.values())]
        return any(
            not oracle.holds(condition, entry)
            for rules, oracle in holders
            for rule in rules
            if str(rule) == refusal.rule
            for condition in rule.conditions
        )

    async def play(self, script=None, crashes=True):
        """A conversation of one or two runs, saved and loaded at each pause and each crash."""
        self.oracle, self.below, self.allowed = Oracle(self.facts, self.phases), {}, []
        self.made, self.endings, self.tally = defaultdict(set), {}, Counter()
        self.results, self.outcomes, self.conversation = {}, {}, next(self.tickets)
        self.script, self.broken, self.crashes, runs = script, set(), crashes, []
        for is_last in [True] if script else self.dice.choice([[True], [True], [False, True]]):
            run = self.agent.start(
                "I said so, and OTHER things.", runs[-1].messages if runs else ()
            )
            while not run.finished:
                self.task = asyncio.ensure_future(self._until_it_rests(self._decided(run)))
                run = Run.from_json((await self.task).to_json())
                # A history that lacks a tool's result also lacks any agent that the tool ran.
                may_leave = not (is_last or self.is_plain) and all(
                    slot.call.name != "ask_helper" for slot in run.batch
                )
                if run.pending and may_leave and self.dice.random() < 0.5:
                    # The user writes again. The history lacks the newest reply's results.
                    self.oracle.phase = self.phase_at_reply
                    break
                if run.pending and not is_last and self.dice.random() < 0.3:
                    run = await self._withdrawn(self._decided(run, some=0.3))
            if run.answer is not None:
                self._check(Entry("done"), [*self.rules, *self.candidates], self.oracle)
            runs.append(run)
        await self.clock.sleep(200)  # So that each tool which lingers has ended.
        return runs

    async def _until_it_rests(self, run):
        try:
            return await self.agent.arun(run, on_event=self._observe)
        except asyncio.CancelledError as crash:
            self.tally["calls cut short"] += 1
            return last_run(crash)

    async def _withdrawn(self, run):
        """What a `Conversation` does when the user writes again. No call may run after that."""
        self.tally["withdrawals"] += 1
        self.allowed.clear()
        (stop := asyncio.Event()).set()
        return await self.agent.arun(withdrawn(run), on_event=self._observe, stop=stop)

    def _forget_decisions_on(self, call):
        self.allowed[:] = [(role, seen) for role, seen in self.allowed if seen != call.arguments]

    def _decided(self, run, some=0.9):
        """People answer the open questions in any order, and may leave some for later."""
        dice = self.dice
        while run.questions and dice.random() < some:
            question, luck = dice.choice(run.questions), dice.random()
            call, role = question.call, question.role or dice.choice(["", "", "finance"])
            if luck < 0.04:
                run = run.edit_call(call.id, self._arguments(call.name))
            elif luck < 0.85:
                arguments = self._arguments(call.name) if luck < 0.16 else call.arguments
                self.tally["edits"] += arguments != call.arguments
                if f"ticket={call.arguments['ticket']}," not in question.text.replace(")", ","):
                    self.broken.add("a question, whose words were about other arguments")
                self.allowed.append((role, arguments))
                run = run.allow(call.id, arguments, role=role)
            else:
                run = run.deny(call.id)
        return run
