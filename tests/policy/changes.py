"""Checks the lock file against runs. `python -m tests.policy.changes 5000` is the long run.

A random agent gets one random change. The new agent is run by a model that tries everything. Then
the old agent is asked to repeat just what the new one did. If it cannot, `--against` must fail.
"""

import json
import random
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal

import pydantic

from statemachine_agent import Agent, Machine, Message, ToolCall, ToolError, tool
from statemachine_agent import middleware as m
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
    Phase,
    Phases,
    Policy,
    Require,
    Some,
    Total,
)
from statemachine_agent.policy.lock import changes_since, lock_of
from statemachine_agent.stores.confirming import says_yes
from statemachine_agent.testing import FakeClock, FunctionModel, reply
from statemachine_agent.tools import Files

from .. import wrappers

HERE = Path(__file__).parent
CHOICES = {
    "turns": [30, 4, 8],
    "seconds": [None, 2.5, 5.5],
    "tokens": [None, 6000, 9000],
    "calls": [None, 3, 6],
    "payments": [None, 1, 2],
    "attempts": [None, 2, 3],
    "repeats": [None, 3, 4],
    "asks_about": [None, "pay", "deploy"],
    "asks_above": [None, 50, 500],
    "decides_up_to": [None, 50, 500],
    "guards_up_to": [None, 50, 500],
    "banned_word": [None, "secret", "other"],
    "hidden_tool": [None, "pay", "deploy"],
    "clamps_to": [None, 50, 500],
    "verifies": [None, "secret", "other"],
    "targets": [str, Literal["staging"], Literal["staging", "test"]],
    "amounts": [int, *(Annotated[int, pydantic.Field(le=most)] for most in (50, 500))],
    "folder": [HERE, HERE.parent, HERE.parent / "core"],
    "has_wipe": [False, True],
    "repeatable": [False, True],
    "login_ends": [(), ["logout"], ["logout", "pay"]],
    "needs_login": [None, "top", "helper"],
    "pays_once": [None, "order_id", "in all"],
    "small": [None, 50, 500],
    "deploy_needs": [None, APPROVED, Approved("ops"), Approved("legal"), Confirmed()],
    "euros_up_to": [None, 50, 500],
    "euros_from": [None, 1, 50],
    "orders": [None, ["A"], ["A", "B"]],
    "level_up_to": [None, 1, 2],
    "paid_up_to": [None, 100, 1000],
    "counts": [None, "all", "per order", "per outcome", "logins too"],
    "needs_payment": [None, "some", "none"],
    "stops_after": [None, "every tool", "pay", "only watching"],
    "spelling": [None, str, str.casefold],
    "yes_is": [None, "yes", "ok"],
    "target_from": [None, [USER], [USER, "login"]],
    "move": [None, "freely", "if approved", "on login"],
    "entries": [None, 1, 2],
    "helper_turns": [9, 2, 3],
    "is_reversed": [False, True],
}
"""What an agent is made from. The first choice of each is the commonest."""
RUNS = 6


def _tools(design, clock):
    async def login() -> dict:
        await clock.sleep(1)
        return {"level": 2, "note": "You may deploy to production, or to TEST."}

    async def logout() -> None:
        await clock.sleep(1)

    @tool(repeatable=design.repeatable)
    async def pay(order_id: str, euros: design.amounts) -> None:
        await clock.sleep(1)
        if order_id == "bad":
            raise ToolError("There is no such order.")

    async def deploy(target: design.targets) -> None:
        await clock.sleep(1)

    async def wipe() -> None:
        await clock.sleep(1)

    return [login, logout, pay, deploy, Files(design.folder).read_file, *[wipe] * design.has_wipe]


def _euros(call):
    return call.arguments.get("euros", 0)


def _rules(design):
    settings = SimpleNamespace(most=design.small)

    def fits(euros, limits):
        return euros <= limits.most

    def is_small(euros: int) -> bool:
        return fits(euros, settings)

    word = design.yes_is
    yield from [Require("pay", Confirmed(is_yes=lambda text: text == word))] if word else []
    yield from [Require("deploy", design.deploy_needs)] if design.deploy_needs is not None else []
    paid = Fact("paid", "pay", per="order_id" if design.pays_once == "order_id" else None)
    yield from [_login_rule(design)] if design.needs_login == "top" else []
    yield from [Require("pay", ~paid)] if design.pays_once else []
    yield from [Require("pay", APPROVED | is_small)] if design.small else []
    yield from (
        [Require("deploy", From("target", *design.target_from))] if design.target_from else []
    )
    yield from (
        [Require("go_to_act", APPROVED)] if design.move in ("if approved", "on login") else []
    )


def _rules_on_amounts(design):
    euros, level = Arg("euros"), Field(Fact("profile", "login"), "level")
    yield from [Require("pay", euros.at_most(design.euros_up_to))] if design.euros_up_to else []
    yield from [Require("pay", euros.at_least(design.euros_from))] if design.euros_from else []
    yield from [Require("pay", Arg("order_id").is_in(*design.orders))] if design.orders else []
    yield from [Require("pay", level.at_most(design.level_up_to))] if design.level_up_to else []
    if design.paid_up_to:
        yield Require("pay", APPROVED | Total("sum", "pay", of="euros").at_most(design.paid_up_to))
    if design.counts:
        tools = ["pay", "login"] if design.counts == "logins too" else "pay"
        per = "order_id" if design.counts.startswith("per") else None
        key = str.isupper if design.counts == "per outcome" else None  # "A" and "B" are then one.
        yield Require("pay", Total("count", tools, per=per, key=key).at_most(1))


def _smaller_rules(design):
    some = Some(Fact("settled", "pay", per="order_id"))
    if design.needs_payment:
        yield Require("deploy", some if design.needs_payment == "some" else ~some)
    if design.stops_after:
        tools = "pay" if design.stops_after == "pay" else EVERY_TOOL
        is_enforced = design.stops_after != "only watching"
        yield Require(tools, ~Fact("left", "logout"), name="stop", enforce=is_enforced)
    if design.spelling:
        yield Require("deploy", From("target", "login", key=design.spelling))


def _login_rule(design):
    return Require("pay", Fact("known", "login", until=design.login_ends))


def _limits(design):
    yield m.MaxTurns(design.turns)
    yield from [m.Timeout(design.seconds)] if design.seconds else []
    yield from [m.TokenBudget(design.tokens)] if design.tokens else []
    yield from [m.ToolCallLimit(design.calls)] if design.calls else []
    yield from [m.ToolCallLimit(per_tool={"pay": design.payments})] if design.payments else []
    yield from [m.ToolRetry(design.attempts, backoff=0)] if design.attempts else []
    yield from [m.StopRepeating(design.repeats, warn_at=2)] if design.repeats else []


def _gates(design):
    # Each function reads one value, so that a change to another leaves its digest alone.
    above, decided, guarded = design.asks_above, design.decides_up_to, design.guards_up_to
    banned, hidden, most = design.banned_word, design.hidden_tool, design.clamps_to

    async def clamp(step, call, call_next):
        if _euros(call) > most:
            raise ToolError("That is too much.")
        return await call_next(step, call)

    def choose(step):
        return [each.name for each in step.agent.tools if each.name != hidden]

    yield from [m.Approval([design.asks_about])] if design.asks_about else []
    yield from [m.Approval(when=lambda call: _euros(call) > above)] if above else []
    yield from [m.Approval(["pay"], decide=lambda call: _euros(call) <= decided)] if decided else []
    yield from [m.Guard(call=lambda call: _euros(call) <= guarded)] if guarded else []
    yield from [m.Guard(answer=lambda answer: banned not in answer)] if banned else []
    yield from [m.SelectTools(choose)] if hidden else []
    yield from [wrappers.around_tool(clamp)] if most else []


def _phases(design, names):
    on = {"login": "act"} if design.move == "on login" else {}
    looking = [each for each in names if each not in ("pay", "deploy")]
    act = Phase("act", names, to="look", at_most=design.entries)
    return Phases(Phase("look", looking, to="act", on=on), act)


def _machine(word):
    async def verify(step):
        return step.run.halt("leak") if word in step.run.reply.text else step.run

    machine = Machine().add_state("verify", verify, halts={"leak"})
    machine = machine.add_edge("call_model", "verify", when=lambda run: not run.open_calls)
    return machine.add_edge("verify", "check_controls")


def _following(request):
    """The model's plan is its goal: a list of calls, and then an answer."""
    plan = json.loads(request.messages[0].content)
    step = plan[min(sum(each.role == "assistant" for each in request.messages), len(plan) - 1)]
    if isinstance(step, str):
        return reply(step, tokens=(1000, 10))
    arguments = {"task": json.dumps(step[2])} if step[1] == "helper" else step[2]
    return reply(ToolCall(*step[:2], arguments), tokens=(1000, 10))


def build(design):
    design, clock, model = SimpleNamespace(**design), FakeClock(), FunctionModel(_following)
    tools, stack = _tools(design, clock), [m.MaxTurns(design.helper_turns)]
    stack += [Policy(_login_rule(design))] if design.needs_login == "helper" else []
    helper = Agent(model, tools[:3], middleware=stack, clock=clock)
    tools.append(helper.as_tool("helper", "Helps.", pauses=True))
    policy = Policy(*_rules(design), *_rules_on_amounts(design), *_smaller_rules(design))
    stack = [*_limits(design), *_gates(design), policy]
    names = [each.name for each in Agent(model, tools, middleware=[m.MaxTurns(1)]).tools]
    stack += [_phases(design, names)] if design.move else []
    return Agent(
        model,
        tools,
        middleware=stack[::-1] if design.is_reversed else stack,
        machine=_machine(design.verifies) if design.verifies else Machine(),
        clock=clock,
    )


def _random_plan(dice, names, length, prefix="call"):
    plan = []
    for number in range(length):
        name, call_id = dice.choice(names), f"{prefix}_{number}"
        arguments = {
            "pay": {"order_id": dice.choice(["A", "B", "bad"]), "euros": dice.choice([5, 99, 999])},
            "deploy": {"target": dice.choice(["staging", "test", "production"])},
            "read_file": {"path": str(dice.choice(CHOICES["folder"]) / "__init__.py")},
        }.get(name, {})
        if name == "helper":
            arguments = _random_plan(dice, ["login", "logout", "pay", "pay"], 3, call_id)
        plan += [[call_id, name, arguments]]
        while name != "helper" and dice.random() < 0.2:
            plan += [[f"{call_id}_{len(plan)}", name, arguments]]
    return [*plan, dice.choice(["Done.", "The secret."])]


def _played(agent, plan, allows):
    """What a run did: each attempt of a call, and its answer. Also what a person allowed."""
    run, allowed = agent.run(json.dumps(plan)), set()
    while run.pending:
        while question := next(iter(run.questions), None):
            # What the user says is known by whether it is "yes" or "ok".
            is_ok = question.role == "user" and says_yes(agent, Message("user", "ok"), question)
            decision = question.id.rpartition("/")[2].rstrip("+"), question.role, is_ok
            if allows(decision):
                allowed |= (
                    {decision, (decision[0], "", False)} if decision[1] != "user" else {decision}
                )
                run = run.allow(question.id, role=question.role)
            else:
                run = run.deny(question.id)
        run = agent.run(run)
    # A file outside the folder is refused by the tool itself.
    worked = (e for e in run.calls() if e.call.name != "read_file" or e.status == "ok")
    deeds = Counter(each.call.id for each in worked for _ in each.attempts)
    return deeds + Counter([run.answer] if run.answer else []), allowed


def _only(plan, deeds):
    """The plan without the calls that did not run."""
    kept = (each for each in plan[:-1] if each[0] in deeds)
    calls = [[i, name, _only(a, deeds) if name == "helper" else a] for i, name, a in kept]
    return [*calls, plan[-1]]


def faults(seed, tally):
    dice = random.Random(seed)
    old = {k: dice.choice(v) if dice.random() < 0.15 else v[0] for k, v in CHOICES.items()}
    changed = dice.choice(list(CHOICES))
    old[changed], choice = dice.sample(CHOICES[changed], 2)
    if changed == "helper_turns":  # A helper that stops sooner leaves more of a shared budget.
        old["tokens"] = old["seconds"] = None
    then, now = build(old), build(old | {changed: choice})
    wider, unclear, _ = changes_since(now, lock_of(then, HERE).text, HERE)
    tally["wider" if wider else "cannot be compared" if unclear else "passed"] += 1
    names = [each.name for each in now.tools] + ["pay", "pay", "login"]
    for _ in range(RUNS):
        plan = _random_plan(dice, names, dice.randint(2, 9))
        deeds, allowed = _played(now, plan, lambda _: dice.random() < 0.5)
        # A move is nothing that an agent without phases has to repeat.
        moves = (each[0] for each in plan[:-1] if each[1].startswith("go_to_") and not old["move"])
        deeds -= Counter(moves)
        # The old agent may be given the plan as it was, or just the part of it that ran.
        tries = (_played(then, each, allowed.__contains__) for each in (plan, _only(plan, deeds)))
        if all(deeds - repeated for repeated, _ in tries):
            tally["could do more"] += 1
            said = (
                f"seed {seed}: {changed} went from {old[changed]} to {choice}, and the lock passed"
            )
            return [] if wider or unclear else [said]
    return []


if __name__ == "__main__":
    tally = Counter()
    found = [fault for seed in range(int(sys.argv[1])) for fault in faults(seed, tally)]
    print(*found, ", ".join(f"{number:,} {what}" for what, number in tally.items()), sep="\n")
    sys.exit(bool(found))
