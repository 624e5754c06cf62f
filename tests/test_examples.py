import subprocess
import sys
from pathlib import Path

import pytest

from examples import adder, coder, handoff, plan_act_reflect, research, support, text_protocol
from statemachine_agent import check
from statemachine_agent.policy.lock import lock_of
from statemachine_agent.testing import FunctionModel, ScriptedModel, assert_path

from .cast import results, roles
from .loopback import message, message_events, use_block


def test_the_research_assistant(capsys):
    population, product, limited = runs = research.main()
    figures = [(run.state, run.reason, run.turns, run.usage.total_tokens) for run in runs]
    assert figures == [
        ("done", None, 2, 320),
        ("done", None, 2, 225),
        ("halted", "max_turns", 1, 130),
    ]
    assert population.answer == population.messages[-2].content != ""
    assert results(product)[0] == "56088"
    assert results(limited) == [research.FACTS["france"]]
    assert "turn 2: 190 tokens, 320 in all" in capsys.readouterr().out


def test_the_workspace_assistant_goes_on_in_a_second_process(tmp_path, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    for user, text in [("ann", "milk"), ("../bob", "tea"), ("ann", "eggs")]:
        for block in (
            use_block("write_file", {"path": "inbox/new.txt", "content": f"{text}\n"}),
            use_block("run_command", {"command": "cat inbox/new.txt >> notes.txt"}),
            use_block("read_file", {"path": "notes.txt"}),
            "Noted.",
        ):
            server.stream(*message_events(message(block)))
        command = [sys.executable, "examples/workspace.py", tmp_path, user, text]
        assert subprocess.run(command, capture_output=True, timeout=60).stdout == b"Noted.\n"
    seen = [block for each in server.bodies[-1]["messages"] for block in each["content"]]
    assert [block["text"] for block in seen if "text" in block] == ["milk", "Noted.", "eggs"]
    assert seen[-1]["content"] == "milk\ntea\neggs\n"


def test_the_adder(capsys):
    run = adder.main()
    assert (run.state, run.turns, results(run)) == ("done", 2, ["42"])
    assert (run.request.system, roles(run)) == (
        "Be exact.",
        ["user", "assistant", "tool", "assistant"],
    )
    assert [line.split(":")[0] for line in capsys.readouterr().out.splitlines()] == roles(run)


def test_the_text_protocol_agent(capsys):
    run = text_protocol.main()
    assert (run.state, run.turns, results(run)) == ("done", 2, ["714"])
    assert "tool: 714\nassistant: 42 * 17 is 714." in capsys.readouterr().out


def test_the_text_protocol_agent_halts_a_model_that_never_finishes():
    run = text_protocol.solve(FunctionModel(lambda _: '{"action": "reverse", "input": "a"}'), "Go.")
    assert (run.reason, run.turns) == ("max_turns", 6)


def test_an_exhausted_script_is_a_clear_error():
    with pytest.raises(AssertionError, match="request 1 came, and it has replies for 0"):
        text_protocol.solve(ScriptedModel([]), "Go.")


def test_plan_act_reflect():
    run = plan_act_reflect.main()
    assert_path(run, "plan", "assemble", ..., "reflect", "assemble", ..., "reflect", "done")
    assert (run.answer, run.turns, bool(check(plan_act_reflect.agent))) == (
        "360 square metres",
        3,
        True,
    )


def test_the_support_agent_refunds_only_a_verified_customers_own_order(capsys):
    refunds = [each for each in support.main().calls() if each.call.name == "refund"]
    assert [(each.call.arguments["order_id"], each.status) for each in refunds] == [
        ("A1", "not_run"),
        ("B7", "not_run"),
        ("A1", "ok"),
    ]
    assert capsys.readouterr().out.startswith(
        'Proved: Require(refund, APPROVED | Field(order, "euros").at_most(500))\nA run may break'
    )


def test_the_coder_cannot_answer_before_the_tests_pass(capsys):
    run = coder.main()
    assert (run.answer, coder.phases.current(run)) == ("It is fixed, and the tests pass.", "review")
    assert capsys.readouterr().out.startswith('Proved: Require("done", tested)')


def test_the_handoff_gives_each_specialist_its_own_turns(capsys):
    assert handoff.main().answer == "You have 3 days of credit."
    assert [each.system for each in handoff.billing.model.requests] == ["You put bills right."] * 2
    assert capsys.readouterr().out.startswith("Proved: Require(give_credit, checked)")


@pytest.mark.parametrize("example", [support, coder, handoff])
def test_an_examples_lock_file_is_up_to_date(example):
    file = Path(example.__file__).with_suffix(".lock")
    assert file.read_text() == lock_of(example.agent, file.parent).text
    assert check(example.agent)
