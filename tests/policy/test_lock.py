"""Which changes to an agent its lock file lets through."""

import inspect
from collections import Counter
from pathlib import Path
from typing import Literal

import pytest

from statemachine_agent import Machine, middleware, stores, tool, tools
from statemachine_agent import middleware as m
from statemachine_agent.middleware import Approval, Guard, MaxTurns, Timeout, ToolCallLimit
from statemachine_agent.policy import APPROVED, USER, Fact, From, Phase, Phases, Require, lock
from statemachine_agent.policy.lock.text import parsed, written
from statemachine_agent.stores import Quota
from statemachine_agent.tools import Files, MCPServer, Shell

from .. import wrappers
from ..diagrams.samples import awkward_policy_and_run
from . import changes
from .random_agents import World
from .shop import Shop, exposed, is_small, is_theirs, order, verified

HERE = Path(__file__).parent
RULES = [
    Require("refund", verified, order, is_theirs),
    Require("refund", APPROVED | is_small),
    Require("send", ~exposed | From("to", USER)),
]


def build(rules=RULES, *stack, tools=()):
    return Shop().agent(rules, before=stack, tools=tools)


def lock_of(agent, folder=HERE):
    return lock.lock_of(agent, folder).text


def widenings(agent, text, folder=HERE):
    """Each sentence that makes `--against` fail."""
    wider, unclear, _ = lock.changes_since(agent, text, folder)
    return [*wider, *(f"unclear: {each}" for each in unclear)]


def helper(*stack):
    return build([], *stack).as_tool("helper", "Helps.")


def phases(*to, look=("fetch",)):
    return Phases(Phase("look", look, to="act"), Phase("act", ["refund"], to=to))


def unlimited(agent):
    return agent.replace(middleware=[m for m in agent.middleware if not isinstance(m, MaxTurns)])


@pytest.mark.parametrize(
    ("then", "now", "words"),
    [
        (build(), unlimited(build()), "the limit on turns was 12, and is gone"),
        (build(RULES, Timeout(5)), build(RULES, Timeout(9)), "was 5, and has risen to 9"),
        (build(RULES, ToolCallLimit(3)), build(), "the limit on calls was 3"),
        (build(), build(tools=[tool(lambda: 1, name="wipe")]), "the tool wipe is new"),
        (
            build(tools=[tool(lambda: 1, name="wipe", schema={"properties": {}})]),
            build(tools=[tool(lambda euros: 1, name="wipe", schema={"properties": {"euros": {}}})]),
            "has the new parameter euros",
        ),
        (build(), build(RULES[1:]), "`rule refund: verified` can no longer be proved"),
        (build(), build([*RULES[:2], Require("send", ~exposed | APPROVED)]), "rule send:"),
        (
            build([Require("send", verified)]),
            build([Require("send", Fact("verified", "fetch"))]),
            "rule send",
        ),
        (build([], Approval(["send"])), build([]), "`rule send: APPROVED`"),
        (build([], Approval(["send"])), build([], Approval(["send"], when=bool)), "rule send"),
        (build([], Approval(when=bool)), build([], Approval(when=callable)), "lost its gate"),
        (build([], Guard(call=lambda _: True)), build([]), "has lost its gate"),
        (build([], phases()), build([]), "the phases are gone"),
        (build([], phases()), build([], phases("look")), "now leads from the phase act to look"),
        (build([], phases()), build([], phases(look=["fetch", "send"])), "look now offers send"),
        (
            build(tools=[helper(MaxTurns(2))]),
            build(tools=[helper()]),
            "sub-agent helper: the limit",
        ),
    ],
)
def test_an_agent_that_may_do_more_is_caught_and_a_tighter_one_passes(then, now, words):
    assert widenings(then, lock_of(then)) == []
    assert words in "\n".join(widenings(now, lock_of(then)))
    if not words.startswith(("rule send", "lost", "has the new")):  # Those may be wider both ways.
        assert widenings(then, lock_of(now)) == []


def test_a_rule_that_still_follows_passes_and_so_does_a_renamed_fact():
    chain = [Require("get_order", Fact("known", "find_user")), Require("refund", order)]
    assert widenings(build(chain), lock_of(build([Require("refund", verified)]))) == []


def test_the_file_is_sorted_and_reads_back_whatever_the_names():
    assert lock_of(build(RULES[::-1])) == lock_of(build())
    assert_reads_back(awkward_policy_and_run()[0])
    for seed in range(0, 30, 3):
        with World(seed) as world:
            assert_reads_back(world.agent)


def assert_reads_back(agent):
    assert written(parsed(lock_of(agent))[1]) == lock_of(agent)
    assert widenings(agent, lock_of(agent)) == []


@pytest.mark.parametrize(
    "line",
    [
        "<<<<<<< HEAD",
        "rule send: unknown",
        "limit turns: nan",
        "rule send: " + "(" * 5000,
        "import os",
    ],
    ids=lambda line: line[:20],
)
def test_a_line_that_cannot_be_read_is_named(line):
    text = lock_of(build())
    with pytest.raises(ValueError, match=f"line {len(text.splitlines()) + 1} cannot be read"):
        widenings(build(), text + line)


def test_a_fact_that_a_function_reads_may_end_sooner_and_not_later():
    def agent(*until):
        looked_up = Fact("order", "get_order", per="order_id", until=until)
        return build([Require("refund", verified, looked_up, is_theirs)])

    assert widenings(agent("refund", "fetch"), lock_of(agent("refund"))) == []
    assert len(widenings(agent("refund"), lock_of(agent("refund", "fetch")))) == 2


def deploying_to(kind):
    def deploy(target: kind) -> None: ...

    return build(tools=[deploy])


def deciding_up_to(most):
    return build([], Approval(["refund"], decide=lambda call: call.arguments["euros"] <= most))


async def verify(step):
    return step.run


def with_a_verifier():
    machine = Machine().add_state("verify", verify)
    machine = machine.add_edge("call_model", "verify", when=lambda run: not run.open_calls)
    return build().replace(machine=machine.add_edge("verify", "check_controls"))


def moving(**options):
    stack = Phases(Phase("look", ["fetch"], to="act", **options), Phase("act", ["refund"]))
    return build([Require("go_to_act", APPROVED)], stack)


def logging_in(above, below):
    return build(above, tools=[build(below).as_tool("helper", "Helps.")])


LOGIN = [Require("refund", verified)]


@pytest.mark.parametrize(
    ("then", "now", "words"),
    [
        (
            build(tools=[Files(HERE).read_file]),
            build(tools=[Files(HERE.parent).read_file]),
            'was ".", and is ".."',
        ),
        (deploying_to(Literal["staging"]), deploying_to(str), "schema of the tool deploy"),
        (with_a_verifier(), build(), "unclear: state verify is gone"),
        (build(RULES, Guard(answer=bool)), build(), "a Guard checks each answer"),
        (deciding_up_to(100), deciding_up_to(9999), "unclear: the function"),
        (deciding_up_to(100), deciding_up_to(50), "has changed"),
        (moving(), moving(on={"fetch": "act"}), "fetch now leads from the phase look to act"),
        (logging_in([], LOGIN), logging_in(LOGIN, []), "sub-agent helper: `rule refund: verified`"),
        (build(), build(RULES, wrappers.twice), "unclear: middleware 1 is new"),
        (build(RULES, wrappers.twice), build(), "unclear: middleware 1 is gone"),
        (
            build([], wrappers.twice, Guard(call=bool)),
            build([], Guard(call=bool), wrappers.twice),
            "has lost its gate",
        ),
        (build(), build().replace(max_tokens=9000), "the limit on tokens in a reply"),
    ],
)
def test_a_change_that_is_not_known_to_be_harmless_fails(then, now, words):
    assert widenings(then, lock_of(then)) == []
    assert words in "\n".join(widenings(now, lock_of(then)))


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    "wider", [{"sandbox": False, "read_only": ()}, {"network": True}, {"read_only": ()}]
)
def test_a_sandbox_may_not_be_loosened(wider):
    tight = {"sandbox": True, "read_only": [HERE / "shop.py"]}
    then, now = (build(tools=[Shell(HERE, **each).run_command]) for each in (tight, tight | wider))
    assert f"{next(iter(wider))} of the tool" in "\n".join(widenings(now, lock_of(then)))


@pytest.mark.parametrize(
    "added",
    [
        Guard(call=bool),
        Approval(["send"]),
        Approval(when=bool),
        MaxTurns(3),
        m.ToolOutputLimit(500),
        m.StopRepeating(),
        m.Retry(),
        m.HistoryWindow(9),
    ],
    ids=repr,
)
def test_an_added_gate_or_limit_passes(added):
    assert widenings(build(RULES, added), lock_of(build())) == []


def test_a_secret_in_a_middleware_is_stored_only_as_a_digest():
    class Signing(m.Lenient):
        def __init__(self, key):
            self.key = key

    text = lock_of(build(RULES, Signing("hunter2")))
    assert "hunter2" not in text
    assert widenings(build(RULES, Signing("hunter3")), text) != []


def settings_of(kind):
    return set(inspect.signature(kind).parameters)


RECORDED = {
    Approval: "tools when decide",
    m.CostBudget: "dollars prices",
    m.DoneTool: "output",
    Guard: "goal call answer",
    MaxTurns: "turns",
    m.RateLimit: "per_minute",
    m.Redact: "function",
    m.SelectTools: "choose",
    m.Stack: "members",
    m.StopRepeating: "halt_at longest_cycle",
    Timeout: "seconds model_call tool_call",
    m.TokenBudget: "tokens",
    ToolCallLimit: "total per_tool",
    m.ToolOutputLimit: "characters spare",
    m.ToolRetry: "attempts",
    Quota: "dollars tokens per key prices name",
    Files: "workspace max_bytes",
    Shell: "workspace timeout max_bytes env sandbox network read_only",
    MCPServer: "target cwd only without prefix trust_hints",
}
"""The settings that the lock file records. `changes.py` or a test above changes each kind."""
HARMLESS = {
    # These choose the model, or what it is shown or told.
    m.Fallback: "models",
    m.HistoryWindow: "messages tokens down_to",
    m.Inbox: "queue_of",
    m.Retry: "attempts backoff max_wait",
    m.Summarize: "messages tokens model max_tokens prompt",
    m.SystemPrompt: "write",
    Guard: "reason",
    m.StopRepeating: "warn_at",
    # A last word comes out of the same limit.
    **dict.fromkeys([m.CostBudget, MaxTurns, Timeout, m.TokenBudget], "wrap_up"),
    # These only watch, or name a thing.
    m.Diagram: "path",
    m.EventLog: "path",
    m.Tracing: "name content tracer_provider",
    m.Stack: "name",
    stores.Save: "store",
    m.ToolRetry: "backoff",
    # These differ between machines, hold keys, or say how long to wait.
    Quota: "store",
    MCPServer: "env headers timeout restart progress auth",
}


def test_each_setting_of_a_built_in_is_recorded_or_declared_harmless():
    public = (getattr(each, name) for each in (middleware, tools) for name in each.__all__)
    for kind in {*filter(inspect.isclass, public), Quota, stores.Save}:
        declared = f"{RECORDED.get(kind, '')} {HARMLESS.get(kind, '')}".split()
        assert sorted(declared) == sorted(settings_of(kind)), kind.__name__


@pytest.mark.parametrize(
    "make",
    [
        lambda wide: m.CostBudget(1 + wide, prices={"function": (1, 1)}),
        lambda wide: m.CostBudget(1, prices={"function": (2 - wide, 1)}),
        lambda wide: m.DoneTool(str if wide else Literal["ok"]),
        lambda wide: Guard(goal=lambda goal: len(goal) < 9 + wide),
        lambda wide: m.RateLimit(1 + wide),
        lambda wide: m.Stack("limits", [MaxTurns(1 + wide)]),
        lambda wide: m.StopRepeating(longest_cycle=2 - wide),
        lambda wide: Timeout(model_call=1 + wide),
        lambda wide: Timeout(tool_call=1 + wide),
        lambda wide: m.ToolOutputLimit(500, spare=["send"] if wide else []),
        lambda wide: Quota("quota.db", tokens=1000 + wide),
        lambda wide: Quota("quota.db", tokens=1000, per="hour" if wide else "day"),
        lambda wide: Quota("quota.db", tokens=1000, name=f"account {wide}"),
        lambda wide: Quota(
            "quota.db", tokens=1000, key=(lambda step: step.run.id) if wide else None
        ),
    ],
)
def test_a_wider_setting_of_a_built_in_fails(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert widenings(build([], make(0)), lock_of(build([], make(0)))) == []
    assert widenings(build([], make(1)), lock_of(build([], make(0)))) != []


def test_the_lock_fails_whenever_one_random_change_lets_an_agent_do_more():
    tally = Counter()
    assert [fault for seed in range(60) for fault in changes.faults(seed, tally)] == []
    assert min(tally["could do more"], tally["passed"]) > 5


def test_that_trial_fails_if_the_lock_ignores_what_it_cannot_compare(monkeypatch):
    def lenient(*arguments):
        return lock.changes_since(*arguments)._replace(unclear=[])

    monkeypatch.setattr(changes, "changes_since", lenient)
    assert any(changes.faults(seed, Counter()) for seed in range(300))


FIRST_VERSION = (HERE.parent / "fixtures" / "shop-v1.lock").read_text()
"""What the release 1582839 wrote for `build(RULES, Guard(answer=bool), Approval(["fetch"]))`."""


@pytest.mark.parametrize(
    ("now", "verdict"),
    [
        (build(RULES, Guard(answer=bool), Approval(["fetch"])), []),
        (build(RULES, wrappers.twice, Approval(["fetch"])), ["`rule fetch: APPROVED`"]),
        (build(RULES, Approval(["fetch"])), []),  # That version did not see such a Guard.
        (unlimited(build(RULES, Approval(["fetch"]))), ["the limit on turns"]),
        (build(RULES[:2], Approval(["fetch"])), ["`rule send: "]),
    ],
)
def test_a_file_of_version_1_is_compared_by_the_rules_of_that_version(now, verdict):
    found = widenings(now, FIRST_VERSION)
    assert len(found) == len(verdict)
    assert all(map(str.startswith, found, verdict))
