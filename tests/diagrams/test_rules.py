"""The panels of rules and phases."""

from xml.etree import ElementTree

import pytest

from examples import coder, support
from statemachine_agent import Run
from statemachine_agent.core.machine.outlining import outline_of
from statemachine_agent.diagrams import export
from statemachine_agent.diagrams.cards import panels
from statemachine_agent.policy import Require
from statemachine_agent.testing import ScriptedModel, call

from ..cast import agent
from ..policy.shop import Shop, exposed
from .samples import PIECES, awkward_policy_and_run


def links(panel):
    titles = {card.id: card.title for card in panel.cards}
    return {(titles[each.source], each.kind, titles[each.dest]) for each in panel.links}


def test_a_fact_has_arrows_from_what_sets_and_ends_it_and_to_what_needs_it():
    [rules] = panels(outline_of(support.agent.program))
    assert links(rules) == {
        ("find_user", "sets", "verified"),
        ("verified", "needs", "get_order"),
        ("verified", "needs", "refund"),
        ("get_order", "sets", "order, per order_id"),
        ("order, per order_id", "needs", "refund"),
        ("refund", "ends", "order, per order_id"),
    }
    [rules] = panels(outline_of(Shop().agent([Require("send", ~exposed)]).program))
    assert links(rules) == {("fetch", "sets", "exposed"), ("exposed", "forbids", "send")}


def test_a_saved_run_shows_its_moves_and_refusals_without_its_agent():
    script = call("go_to_edit"), call("submit"), "Done.", call("run_tests")
    runner = coder.coder(ScriptedModel(script))
    run = runner.start("Go.")
    while len(run.calls()) < 3 or run.batch:
        run = runner.step(run)
    run = Run.from_json(run.to_json())
    phases, rules = panels(run.outline, run)
    assert [each.label for each in phases.links if not each.faint] == ["", "go_to_edit, 1\u00d7"]
    assert [each.title for each in phases.cards if each.traffic] == ["edit"]
    assert sorted(each.title for each in rules.cards if each.alarm) == ["done", "submit"]
    assert rules.cards[-1].lines == ("read_file, write_file, run_tests",)


@pytest.mark.parametrize("suffix", ["dot", "mmd", "svg", "html"])
def test_every_format_has_the_panels_and_only_with_a_policy(tmp_path, suffix):
    plain = agent("Hi.")
    assert "Rules" not in export(plain, tmp_path / f"a.{suffix}", plain.run("Go.")).read_text()
    governed, run = awkward_policy_and_run()
    text = export(governed, tmp_path / f"b.{suffix}", run).read_text()
    assert [word for word in ("Rules", "Phases", "refused") if word not in text] == []


def test_the_name_of_a_fact_stays_text(tmp_path):
    drawn = ElementTree.parse(export(awkward_policy_and_run()[0], tmp_path / "a.svg"))
    text = "".join("".join(drawn.getroot().itertext()).split())  # A long name is wrapped.
    assert [piece for piece in PIECES if "".join(piece.split()) not in text] == []
