import pytest

from statemachine_agent import Agent, Machine, Run, Transitioned
from statemachine_agent.middleware import MaxTurns, ToolCallLimit
from statemachine_agent.testing import replay

from ..cast import results
from ..test_fixtures import SAVED
from ..trees import clerk, saying


def test_a_fork_is_the_run_as_it_stood_after_that_turn():
    runner, events = clerk([], 1, 2, 3, middleware=[ToolCallLimit(2)]), []
    run = Run.from_json(runner.run("Go.", on_event=events.append).to_json())
    stood = [e.run for e in events if isinstance(e, Transitioned) and e.dest == "assemble"]
    for turn, then in enumerate(stood, 1):
        fork = run.fork(turn)
        names = "state", "messages", "path", "turns", "usage", "elapsed", "notes", "gauges"
        assert [getattr(fork, n) for n in names] == [getattr(then, n) for n in names]
        assert (fork.forked_from, fork.id != run.id) == ((run.id, turn), True)
    assert len(stood) == 3


@pytest.mark.parametrize(("turn", "again"), [(0, [1, 2]), (1, [2]), (2, []), (4, [])])
def test_a_fork_goes_on_under_the_same_limits_and_repeats_nothing_before_it(turn, again):
    run, paid = clerk([], 1, 2, 3, middleware=[ToolCallLimit(2)]).run("Go."), []
    runner = clerk(paid, 1, 2, 3, middleware=[ToolCallLimit(2)])
    ended = runner.run(run.fork(turn))
    assert (ended.messages, ended.usage, paid) == (run.messages, run.usage, again)
    assert replay(runner, ended)


def test_a_fork_can_have_another_result_and_the_first_run_is_untouched():
    run = clerk([], 1).run("Go.")
    before = run.to_json()
    ended = clerk([], 1).run(run.fork(1).answer_call("call_0", "No funds.", is_error=True))
    assert (ended.answer, results(ended), run.to_json()) == ("No funds.", ["No funds."], before)


def test_a_halted_run_forks_at_its_last_turn():
    run = clerk([], 1, 2, middleware=[MaxTurns(1)]).run("Go.")
    assert clerk([], 1, 2).run(run.fork(1)).answer == "Refunded 2."


def test_a_turn_that_the_run_lacks_or_did_not_record_is_refused():
    with pytest.raises(ValueError, match="has no turn 3; it has taken 2"):
        clerk([], 1).run("Go.").fork(3)
    with pytest.raises(ValueError, match="was saved in format 1"):
        Run.from_json(SAVED).fork(1)


def test_a_fork_of_the_last_turn_does_not_pay_twice_for_its_last_state():
    async def review(step):
        await step.ask(step.request)
        return step.run

    machine = Machine().add_state("review", review, asks=True)
    machine = machine.redirect("check_controls", "done", to="review").add_edge("review", "done")
    runner = Agent(saying("Yes.", "Fine."), machine=machine)
    run = Run.from_json(runner.run("Go.").to_json())
    assert runner.run(run.fork(1)).usage == run.usage
