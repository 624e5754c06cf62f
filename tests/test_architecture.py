"""docs/architecture.md names real code, in the order in which a turn reaches it."""

import asyncio
import re
import sys

from statemachine_agent.middleware import MaxTurns

from .cast import ADD, agent
from .pages import ROOT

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
        ROOT / "middleware",
    ]
    assert [name for name in names if not any((home / name).exists() for home in homes)] == []
