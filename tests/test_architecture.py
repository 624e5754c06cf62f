"""docs/architecture.md names real code, in the order in which a turn reaches it."""

import asyncio
import re
import runpy
import sys

from statemachine_agent import Agent, Reply, Usage
from statemachine_agent.middleware import MaxTurns

from .cast import ADD, agent
from .pages import ROOT
from .test_docs import drawn_in

PAGE = (ROOT / "docs/architecture.md").read_text()
STEPS = re.findall(r"(?m)^\| (\d+) \| `(\S+): (\w+)` \|", PAGE)


def test_the_page_follows_one_turn_in_order():
    reached = {}

    def note(frame, event, _):
        if event == "call":
            file = frame.f_code.co_filename.rpartition("statemachine_agent/core/")[2]
            reached.setdefault((file, frame.f_code.co_name))

    runner = agent(ADD, middleware=[MaxTurns(1)])
    sys.setprofile(note)
    try:
        asyncio.run(runner.arun("Go."))
    finally:
        sys.setprofile(None)
    named = [(file, function) for _, file, function in STEPS]
    assert [each for each in reached if each in named] == named != []


def test_the_picture_has_the_same_steps():
    drawn = re.findall(r">(\d+)[^<\w]+(?:160;)?(\w+)</text>", (ROOT / "docs/turn.svg").read_text())
    assert sorted(drawn) == sorted((number, function) for number, _, function in STEPS)


def test_every_file_and_folder_that_it_names_is_there():
    names = re.findall(r"`([\w/]+(?:\.py|/))[`:]", PAGE)
    homes = [
        ROOT,
        ROOT / "statemachine_agent",
        ROOT / "statemachine_agent/core",
        ROOT / "statemachine_agent/policy",
        ROOT / "middleware",
    ]
    assert [name for name in names if not any((home / name).exists() for home in homes)] == []


def test_the_picture_of_a_call_is_drawn_from_its_table(tmp_path):
    (drawn := tmp_path / "call.svg").write_bytes(runpy.run_path(ROOT / "docs/call.py")["picture"]())
    assert drawn_in(ROOT / "docs/call.svg") == drawn_in(drawn)


def test_a_bare_turn_passes_through_at_most_28_files():
    files, package = set(), str(ROOT / "statemachine_agent")

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            files.add(frame.f_code.co_filename)

    async def add(a: int, b: int) -> int:
        return a + b

    class Model:
        async def complete(self, request):
            turn = len(request.messages) // 2
            sys.setprofile(note if turn == 1 else None)
            return Reply("Done.") if turn == 2 else Reply("", [ADD], Usage(10, 5))

    asyncio.run(Agent(Model(), [add]).arun("Go."))
    assert 20 < len(files) <= 28


def test_only_one_module_changes_a_calls_record():
    """Elsewhere a record is never built with a state, or copied with changes."""
    changing = re.compile(r"replace\((?:slot|each)\b|Slot\([^)]*(?:result|pending|status)=")
    folders = [ROOT / name for name in ("statemachine_agent", "middleware", "diagrams")]
    files = (file for folder in folders for file in folder.rglob("*.py"))
    found = {
        file.relative_to(ROOT).as_posix() for file in files if changing.search(file.read_text())
    }
    assert found == {"statemachine_agent/core/values/call.py"}
