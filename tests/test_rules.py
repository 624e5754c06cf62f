"""Any stack, in any order, keeps the rules against a hostile model and failing tools.

CASES=10000 runs the long version.
"""

import os
from types import SimpleNamespace

import pytest
from hypothesis import Phase, event, given, settings

from statemachine_agent.core.engine import commit
from statemachine_agent.core.limits import ledger
from statemachine_agent.core.values import call
from statemachine_agent.testing.rules import broken_rules

from .stacks import SEEDS, STACKS, hostile_agent


def keeps_the_rules(picks, seed):
    agent, world = hostile_agent(picks, seed)
    events, stop_at = [], world.dice.randrange(400)
    stop = SimpleNamespace(is_set=lambda: len(events) > stop_at)
    run = agent.run("Reach the goal.", on_event=events.append, stop=stop)
    event(run.reason or run.state)
    assert list(broken_rules(agent, world, run, events)) == []


@settings(max_examples=int(os.environ.get("CASES", 300)))
@given(STACKS, SEEDS)
def test_every_run_keeps_the_rules(picks, seed):
    keeps_the_rules(picks, seed)


def forget_fillers(slot, asked):
    return slot.result.replace(role="user") if slot.why_not_run == "too_late" else slot.result


@pytest.mark.parametrize(
    ("module", "name", "broken", "rule"),
    [
        (ledger, "longest_reply", lambda budget, model, input_tokens, left: 4096, "rule 1"),
        (commit, "to_message", forget_fillers, "rule 2"),
        (call, "_UNUSABLE", {}, "rule 3"),
    ],
    ids=["no ceiling", "no filler results", "cut-off calls run"],
)
def test_the_property_fails_on_a_broken_engine(monkeypatch, module, name, broken, rule):
    monkeypatch.setattr(module, name, broken)
    unshrunk = settings(max_examples=300, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError, match=rule):
        unshrunk(given(STACKS, SEEDS)(keeps_the_rules))()
