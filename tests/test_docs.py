import json
import re
import subprocess
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from examples import support
from statemachine_agent.diagrams import export
from statemachine_agent.testing import ScriptedModel

from .loopback import completion, completion_events, message, message_events, wire_call
from .pages import PAGES, ROOT, commands_in, python_in, run_page

pytestmark = pytest.mark.usefixtures("elsewhere")


NEEDS = {"confine-a-coding-agent.md": [pytest.mark.needs("bwrap")]}
GUIDES_WITH_COMMANDS = [e for e in PAGES if e.parent.name == "guides" and commands_in(e)]


@pytest.mark.parametrize(
    "page", [pytest.param(e, id=e.name, marks=NEEDS.get(e.name, ())) for e in PAGES if python_in(e)]
)
def test_the_python_of_a_page_runs_and_its_assertions_hold(page):
    assert len(run_page(page)) > 2


@pytest.mark.parametrize("page", GUIDES_WITH_COMMANDS, ids=lambda page: page.name)
def test_the_commands_of_a_guide_succeed_on_its_code(page):
    Path("app.py").write_text("".join(python_in(page)))
    for command in commands_in(page):
        ended = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert ended.returncode == 0, ended


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def drawn_in(svg):
    """Each node and edge with its text. Positions differ from one Graphviz to the next."""
    groups = ElementTree.parse(svg).iterfind(".//{*}g")
    texts = (
        [each.text for each in group if each.tag.endswith(("title", "text"))] for group in groups
    )
    return sorted(texts)


def test_the_picture_of_the_loop_is_the_one_that_the_readmes_example_writes(tmp_path):
    run_page(ROOT / "README.md")
    current = tmp_path / "loop.svg"
    assert drawn_in(ROOT / "docs/loop.svg") == drawn_in(current), f"copy {current} to docs/"


def test_the_diagram_of_the_policy_page_is_that_of_its_example(tmp_path):
    def untimed(svg):
        return [[re.sub(r"<?[\d,.]+.m?s$", "", text) for text in each] for each in drawn_in(svg)]

    agent = support.support(ScriptedModel(support.SCRIPT))
    current = export(agent, tmp_path / "policy.svg", agent.run(support.GOAL))
    assert untimed(ROOT / "docs/policy.svg") == untimed(current), f"copy {current} to docs/"


def test_no_block_is_of_a_kind_or_on_a_page_that_no_test_runs():
    """The commands are run below, in tests/install and in tests/temporal."""
    fences = [re.findall(r"(?m)^ *```(.*)", page.read_text())[::2] for page in PAGES]
    kinds = Counter(kind for kinds in fences for kind in kinds)
    assert kinds.keys() == {"python", "py", "sh", "text", "mermaid"}
    assert kinds["text"] == 1  # The AppArmor profile, which only root could try.
    assert (kinds["py"], kinds["mermaid"]) == (3, 1)  # tests/install and `make lint` have these.
    others = [p for p in PAGES if commands_in(p) and p not in GUIDES_WITH_COMMANDS]
    assert [p.name for p in others] == ["README.md", "cli.md", "temporal.md"]


APP = """
from statemachine_agent import Agent
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.testing import ScriptedModel
agent = Agent(ScriptedModel(["42"]), middleware=[MaxTurns(3)])
"""


def test_the_commands_of_the_command_line_s_page_do_what_it_says(server, monkeypatch):
    def shell(command):
        command = command.replace("http://127.0.0.1:8080/v1", server.url)
        return subprocess.run(command, shell=True, input="Hi.", capture_output=True, text=True)

    Path("app.py").write_text(APP)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    calls = [wire_call("run_command", {"command": f"touch {name}"}, name) for name in "ab"]
    server.stream(*completion_events(completion(None, *calls)))
    server.stream(*completion_events(completion("Three lines.")))
    server.stream(*message_events(message("Hello.")))
    server.stream(*completion_events(completion("I made a.")))
    commands = commands_in(ROOT / "docs/cli.md")
    paused = json.loads(shell(f"{commands[0]} --store runs.db --max-turns 1 --json").stdout)
    for name, value in {"RUN_ID": paused["id"], "CALL_ID": "a", "OTHER_ID": "b"}.items():
        monkeypatch.setenv(name, value)
    expected = [
        (0, "Three lines."),
        (0, '"answer": "42"'),
        (0, "Hello."),
        (0, "[ann] Hi."),
        (0, "pending: a b"),
        (3, ""),
        (0, "I made a."),
        (0, "run_command"),
        (1, "of 2"),
        (0, ""),
        (0, "at most 3 turns"),
    ]
    for command, (code, text) in zip(commands, expected, strict=True):
        ended = shell(command)
        assert (ended.returncode, text in ended.stdout) == (code, True), ended
    assert [Path(name).exists() for name in ("a", "b", "loop.svg")] == [True, False, True]
