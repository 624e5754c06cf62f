"""Which changes to an agent its lock file lets through."""

import importlib.util
import itertools

import pytest

from statemachine_agent import tool
from statemachine_agent.middleware import Approval, Guard, MaxTurns, Timeout, ToolCallLimit
from statemachine_agent.policy import APPROVED, USER, Fact, From, Phase, Phases, Require
from statemachine_agent.policy.lock import lock_of, widenings
from statemachine_agent.policy.lock.digest import digest
from statemachine_agent.policy.lock.text import parsed, written

from ..diagrams.samples import awkward_policy_and_run
from .random_agents import World
from .shop import Shop, exposed, is_small, is_theirs, order, verified

RULES = [
    Require("refund", verified, order, is_theirs),
    Require("refund", APPROVED | is_small),
    Require("send", ~exposed | From("to", USER)),
]


def build(rules=RULES, *stack, tools=()):
    return Shop().agent(rules, before=stack, tools=tools)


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
            build(tools=[tool(lambda: 1, name="wipe")]),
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
    if not words.startswith(("rule send", "lost")):  # Those may be wider both ways.
        assert widenings(then, lock_of(now)) == []


def test_a_rule_that_still_follows_passes_and_so_does_a_renamed_fact():
    chain = [Require("get_order", Fact("known", "find_user")), Require("refund", order)]
    assert widenings(build(chain), lock_of(build([Require("refund", verified)]))) == []


def test_the_file_is_sorted_and_reads_back_whatever_the_names():
    assert lock_of(build(RULES[::-1])) == lock_of(build())
    for agent in (awkward_policy_and_run()[0], *(World(seed).agent for seed in range(10))):
        assert written(parsed(lock_of(agent))) == lock_of(agent)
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


SOURCE = '''
LIMIT = 100
def cap():
    return LIMIT
def rule(euros: int, slack: int = 0) -> bool:
    """Small."""
    return euros <= cap() + slack and f"{euros}" != ""
'''
_numbers = itertools.count()


def digest_of(source, folder):
    (file := folder / f"rules{next(_numbers)}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return digest(module.rule)


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("<= cap()", "< cap()", False),
        ("100", "1000", False),
        ("return LIMIT", "return LIMIT * 2", False),
        ("int = 0", "int = 9", False),
        ("    return euros", "    # A comment.\n\n    return  euros", True),
        ("Small.", "It must be small.", True),
        ("LIMIT = 100", "OTHER = 1\nLIMIT = 100", True),
    ],
)
def test_a_digest_follows_what_a_function_does(tmp_path, old, new, is_same):
    assert (digest_of(SOURCE.replace(old, new), tmp_path) == digest_of(SOURCE, tmp_path)) is is_same


def test_a_digest_is_the_same_on_every_version_of_python(tmp_path):
    assert digest_of(SOURCE, tmp_path) == "8e02cae4e78d"


@pytest.mark.parametrize(
    "source",
    [
        "class L:\n    MOST = 100\ndef rule(n): return n < L.MOST",
        "import enum\nclass L(enum.IntEnum):\n    MOST = 100\ndef rule(n): return n < L.MOST",
        "class L:\n    def __init__(s, n): s.most = n\nl = L(100)\ndef rule(n): return n < l.most",
        "class O:\n    def is_small(s): return s.n < 100\ndef rule(o: O): return o.is_small()",
        "import re\nrule = re.compile('100').search",
        "def one(n): return n < 100\nALL = [one]\ndef rule(n): return all(f(n) for f in ALL)",
    ],
)
def test_a_digest_sees_a_constant_wherever_its_module_keeps_it(tmp_path, source):
    assert digest_of(source, tmp_path) == digest_of(source, tmp_path)
    assert digest_of(source, tmp_path) != digest_of(source.replace("100", "900"), tmp_path)


def test_a_fact_that_a_function_reads_may_end_sooner_and_not_later():
    def agent(*until):
        looked_up = Fact("order", "get_order", per="order_id", until=until)
        return build([Require("refund", verified, looked_up, is_theirs)])

    assert widenings(agent("refund", "fetch"), lock_of(agent("refund"))) == []
    assert len(widenings(agent("refund"), lock_of(agent("refund", "fetch")))) == 2
