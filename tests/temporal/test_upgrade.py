"""A workflow that the first release began goes on under this one. No server is needed."""

from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.testing import ActivityEnvironment
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

from statemachine_agent.middleware import MaxTurns
from statemachine_agent.stores import Save, SQLiteStore
from statemachine_agent.temporal import workflow
from statemachine_agent.temporal.steps import Steps

from ..cast import ADD, agent, asynchronous, results

RECORDED = (Path(__file__).parents[1] / "fixtures/workflow-v1.json").read_text()
"""The first release's history of a run that was woken from a pause, and stopped during a call."""


async def replay_the_recorded_history():
    history = WorkflowHistory.from_json("recorded", RECORDED)
    return await Replayer(workflows=[workflow.RunWorkflow]).replay_workflow(history)


@asynchronous
async def test_the_workflow_makes_the_commands_that_the_first_release_recorded():
    assert (await replay_the_recorded_history()).replay_failure is None


@asynchronous
async def test_a_workflow_that_makes_other_commands_fails_that_replay(monkeypatch):
    monkeypatch.setattr(workflow, "STEPS_PER_HISTORY", 2)
    with pytest.raises(NondeterminismError):
        await replay_the_recorded_history()


@pytest.mark.parametrize("transitions", range(1, 6))
@asynchronous
async def test_a_step_goes_on_from_any_transition_since_the_first_release_took_one_at_a_time(
    tmp_path, transitions
):
    store, adder = SQLiteStore(tmp_path / "runs.db"), agent(ADD, "42.", middleware=[MaxTurns(3)])
    saving, run = adder.replace(middleware=[MaxTurns(3), Save(store)]), adder.start("Go.")
    for _ in range(transitions):
        run = await saving.astep(run)
    at, steps = workflow.Position(run.id, len(run.path), run.state), Steps(adder, store, None, 1)
    while at.state != "done":
        at = await ActivityEnvironment().run(steps.step, at, False)
    ended = store.load(run.id)
    assert (ended.answer, ended.turns, results(ended)) == ("42.", 2, ["42"])
