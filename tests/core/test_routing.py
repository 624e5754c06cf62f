"""The table routes every run, also one that is reopened or wraps up."""

import asyncio
import threading

import pytest

from statemachine_agent import Agent, Machine, Message, ModelError, Request, Run, Transitioned
from statemachine_agent.diagrams.chart import chart_of
from statemachine_agent.middleware import MaxTurns, Timeout, TokenBudget
from statemachine_agent.testing import FunctionModel, ScriptedModel, assert_path, reply

from ..cast import ADD, Counting, add, agent, ways_taken


async def audit(step):
    return step.run.reject("Be polite.") if step.run.proposal == "Rude." else step.run


AUDIT_AFTER_DISPATCH = (
    Machine()
    .add_state("audit", audit)
    .redirect("dispatch", "check_controls", to="audit")
    .add_edge("audit", "check_controls")
)


def judged_by(work, **declared):
    machine = Machine().add_state("audit", work, **declared)
    return machine.redirect("check_controls", "done", to="audit").add_edge("audit", "done")


def stopped_in(state, runner):
    stop = threading.Event()

    def watch(event):
        if isinstance(event, Transitioned) and event.dest == state:
            stop.set()

    halted = runner.run("Go.", stop=stop, on_event=watch)
    assert (halted.reason, halted.path[-1].source) == ("interrupted", state)
    return Run.from_json(halted.to_json())


def test_a_run_that_was_stopped_in_dispatch_goes_on_through_the_next_state():
    runner = agent("Rude.", "Polite.", machine=AUDIT_AFTER_DISPATCH)
    run = runner.run(stopped_in("dispatch", runner).reopen())
    assert run.answer == "Polite."
    assert_path(run, "assemble", "call_model", "dispatch", "dispatch", "audit", ..., "done")


def test_a_run_whose_reply_a_budget_cut_goes_on_through_every_state():
    model = Counting(100, 500, said="An answer.")
    runner = Agent(model, middleware=[TokenBudget(300)], machine=AUDIT_AFTER_DISPATCH)
    run = runner.replace(middleware=[TokenBudget(1000)]).run(runner.run("Go.").reopen())
    assert_path(run, "assemble", "call_model", "call_model", "dispatch", "audit", ..., "done")


def test_the_conditions_of_edges_see_the_reply_of_a_reopened_run():
    machine = Machine().add_edge("dispatch", "done", when=lambda run: run.reply.text == "Quick.")
    runner = agent("Quick.", machine=machine)
    run = runner.run(stopped_in("dispatch", runner).reopen())
    assert (run.answer, run.path[-1].source) == ("Quick.", "dispatch")


def test_a_request_that_got_no_reply_is_assembled_again_by_the_agent_that_goes_on():
    halted = agent(ModelError("down"), system="Old.").run("Go.")
    mended = agent("Ok.", system="New.")
    assert mended.run(halted.reopen()).answer == "Ok."
    assert mended.model.requests[0].system == "New."


def test_a_wrap_up_that_got_no_reply_does_not_halt_the_reopened_run():
    halted = agent(ModelError("down"), middleware=[MaxTurns(1, wrap_up=True)]).run("Go.")
    patient = agent(ADD, "42", middleware=[MaxTurns(9, wrap_up=True)])
    assert patient.run(halted.reopen()).state == "done"


def test_a_reopened_run_that_skips_assemble_does_not_send_its_old_request_again():
    machine = Machine().add_edge("check_controls", "call_model", lambda run: not run.proposal)
    runner = agent(ADD, "42", middleware=[MaxTurns(1)], machine=machine)
    run = runner.replace(middleware=[]).run(runner.run("Go.").reopen())
    assert run.answer == "42"
    assert [each.role for each in runner.model.requests[1].messages][-1] == "tool"


def test_the_answer_of_a_wrap_up_is_not_proposed_again_after_reopening():
    machine = Machine().add_edge("dispatch", "dispatch", lambda run: len(run.path) == 3)
    halted = stopped_in("dispatch", agent("A guess.", middleware=[MaxTurns(1, wrap_up=True)]))
    assert agent("42", machine=machine).run(halted.reopen()).answer == "42"


@pytest.mark.parametrize(("last", "answer"), [("Polite.", "Polite."), ("Rude.", None)])
def test_the_answer_of_a_wrap_up_goes_through_the_state_that_judges_answers(last, answer):
    runner = agent(ADD, last, middleware=[MaxTurns(2, wrap_up=True)], machine=judged_by(audit))
    run = runner.run("Go.")
    assert (run.state, run.reason, run.answer) == ("halted", "max_turns", answer)
    assert_path(run, ..., "check_controls", "audit", "halted")
    assert ways_taken(run) <= set(chart_of(runner).ways())


@pytest.mark.parametrize("limit", [Timeout(60, wrap_up=20), TokenBudget(2000, wrap_up=True)])
def test_the_judge_of_a_wrap_up_may_use_what_was_kept_back(limit, clock):
    async def ask_the_judge(step):
        verdict = await step.ask(Request("Judge.", [Message("user", "?")], max_tokens=16))
        return step.run if verdict.text == "Fine." else step.run.reject("No.")

    async def respond(request):
        await clock.sleep(7)
        if request.system == "Judge.":
            return reply("Fine.", tokens=(10, 2))
        return reply("My best." if request.tool_choice == "none" else ADD, tokens=(200, 30))

    machine = judged_by(ask_the_judge, asks=True)
    run = Agent(FunctionModel(respond), [add], "", [limit], machine=machine, clock=clock).run("Go.")
    assert (run.state, run.answer, run.path[-1].source) == ("halted", "My best.", "audit")


def test_a_wrap_up_is_not_done_on_an_edge_that_bypasses_the_controls():
    machine = Machine().add_edge("dispatch", "done")
    stack = [MaxTurns(1, wrap_up=True)]
    run = Agent(ScriptedModel(["A guess."]), middleware=stack, machine=machine).run("Go.")
    assert (run.state, run.reason, run.answer) == ("halted", "max_turns", "A guess.")


def test_a_state_that_was_stopped_while_judging_sees_the_reply_again():
    stop = threading.Event()

    async def judge(step):
        if not stop.is_set():
            stop.set()
            await asyncio.sleep(60)
        return step.run.reject("No.") if step.run.reply.text == "Bad." else step.run

    machine = Machine().add_state("judge", judge).redirect("dispatch", "check_controls", to="judge")
    judged = agent("Bad.", "Good.", machine=machine.add_edge("judge", "check_controls"))
    halted = judged.run("Go.", stop=stop)
    assert (halted.halted_in, judged.run(halted.reopen()).answer) == ("judge", "Good.")
