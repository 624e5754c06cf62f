"""`only`, `compact`, large policies, and a diagram that is kept in a Markdown file."""

import json
import re
from pathlib import Path

import pytest

from examples import coder
from statemachine_agent import Machine
from statemachine_agent.diagrams import draw, export, to_mermaid
from statemachine_agent.diagrams.markdown import END, START, with_block
from statemachine_agent.diagrams.render import render

from ..cast import agent
from ..cli.conftest import cli  # noqa: F401
from .samples import large_policy, seven_states


@pytest.mark.parametrize("only", ["machine", "rules", "phases"])
def test_only_draws_one_part(only):
    words = {"machine": "call_model", "rules": "tested", "phases": "entered at most"}
    for text in (to_mermaid(coder.agent, only=only), draw(coder.agent, only=only).source):
        assert [part for part, word in words.items() if word in text] == [only]


@pytest.mark.parametrize(("only", "problem"), [("rules", "has no rules"), ("rule", "mean 'rules'")])
def test_a_part_that_is_not_there_is_an_error(only, problem):
    with pytest.raises(ValueError, match=problem):
        draw(agent(), only=only)


def test_compact_has_one_halted_box_that_says_where_each_reason_applies():
    text = to_mermaid(seven_states(), compact=True)
    assert (text.count(":::halted"), text.count("-.-> s_halted\n")) == (1, 7)
    assert ("timeout: 60 s, in any state" in text, "wrong, in verify" in text) == (True, True)


def test_a_large_policy_fits_a_laptop_and_has_its_numbers(tmp_path):
    svg = export(large_policy(16), tmp_path / "a.svg").read_text()
    width, height = map(float, re.findall(r'(?:width|height)="([\d.]+)pt"', svg)[:2])
    assert (width < 1440, height < 800, svg.count('class="edge"') < 12) == (True, True, True)
    assert "is at most 1,400" in svg.replace("1400", "1,400")


def place(position):
    return tuple(map(float, position.split(",")))


def forked():
    async def verify(step):
        return step.run

    machine = Machine().add_state("verify", verify).add_edge("verify", "assemble")
    return agent(machine=machine.add_edge("dispatch", "verify", lambda run: run.proposal))


@pytest.mark.parametrize("built", [forked, seven_states, lambda: large_policy(16)])
def test_a_way_back_stays_left_of_every_state_that_it_passes(built):
    laid_out = json.loads(render(draw(built()).source, "json"))
    nodes = {each["_gvid"]: each for each in laid_out["objects"]}
    states = [place(e["pos"]) for e in nodes.values() if e.get("group") == "loop"]
    for edge in (each for each in laid_out["edges"] if each.get("tailport") == "w"):
        points = [place(each.removeprefix("e,")) for each in edge["pos"].split()]
        start = place(nodes[edge["tail"]]["pos"])
        for x, y in (each for each in states if each[1] > start[1]):
            assert min(points, key=lambda point: abs(point[1] - y))[0] < x
    assert len({y for _, y in states}) == len(states)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_block_is_added_once_and_no_other_byte_changes(encoding, newline):
    before = f"# Caf\u00e9  \n\n```\n{START}\n```\nNo line end".replace("\n", newline).encode(
        encoding
    )
    first = with_block(before, "flowchart A\n")
    after = "More.".encode(encoding)[len("".encode(encoding)) :]
    second = with_block(first + after, "flowchart B\n")
    assert (first.startswith(before), second.endswith(after)) == (True, True)
    block = f"\n\n{START}\n```mermaid\nflowchart B\n```\n{END}\nMore.".replace("\n", newline)
    assert second.decode(encoding) == before.decode(encoding) + block


APP = """
from statemachine_agent import Agent
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.testing import ScriptedModel
five, six = (Agent(ScriptedModel([]), middleware=[MaxTurns(n)]) for n in (5, 6))
"""


@pytest.mark.parametrize("where", [("--into", "README.md"), ("-o", "a.mmd"), ("-o", "a.svg")])
def test_check_writes_nothing_and_fails_on_a_stale_file(cli, where):  # noqa: F811
    Path("app.py").write_text(APP)
    assert (cli("diagram", "--agent=app:five", *where, "--check")[0], Path(where[1]).exists()) == (
        1,
        False,
    )
    cli("diagram", "--agent=app:five", *where)
    written = Path(where[1]).read_bytes()
    codes = [cli("diagram", f"--agent=app:{n}", *where, "--check")[0] for n in ("five", "six")]
    assert (codes, Path(where[1]).read_bytes()) == ([0, 1], written)


@pytest.mark.parametrize("text", [START, END, f"{END}\n{START}", f"{START}\n{END}\n" * 2, "```\n"])
def test_broken_markers_are_an_error_and_the_file_stays(cli, text):  # noqa: F811
    Path("app.py").write_text(APP)
    Path("README.md").write_text(text)
    code, _, err = cli("diagram", "--agent=app:five", "--into", "README.md")
    assert (code, "--into README.md: it" in err, Path("README.md").read_text()) == (1, True, text)
