import os
import sys
from pathlib import Path


def test_the_demo_finishes_one_run_halts_another_and_draws_the_loop(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    code, out, err = cli("demo")
    assert (code, err) == (0, "")
    for line in ("scripted", "calculator -> 56088", "done after 2 turns", "halted (max_turns)"):
        assert line in out
    assert "refund refused by Require(refund, verified)" in out
    assert "Proved: Require(refund, verified)" in out
    assert "A run may break Require(refund, ~refunded): (1) find_user succeeds." in out
    assert "check_controls" in Path("loop.svg").read_text()


def test_with_no_renderer_it_writes_dot_and_a_hint(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    code, out, _ = cli("demo")
    assert (code, os.listdir()) == (0, ["loop.dot"])
    assert "statemachine-agent[render]" in out
