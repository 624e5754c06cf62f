import pytest

from statemachine_agent.middleware import Inbox
from statemachine_agent.policy import Approved, Confirmed, Policy, Require
from statemachine_agent.temporal import serve

from ..cast import agent, asynchronous
from ..trees import boss, clerk


@pytest.mark.servers
@asynchronous
async def test_the_user_and_two_roles_decide_one_after_the_other(cluster):
    paid, asked = [], []
    rule = Require("refund", Confirmed(), Approved("finance"), Approved("legal"))
    async with cluster.serving(boss(Policy(rule), clerk=clerk(paid, 5))) as client:
        run = await client.run(cluster.name, "Go.")
        while run.questions:
            asked.append((run.questions[0].role, list(paid)))
            await client.resume(run.allow(run.questions[0].id, role=asked[-1][0]))
            run = await client.wait(run.id)
    assert (asked, paid, run.state) == ([("user", []), ("finance", []), ("legal", [])], [5], "done")


@asynchronous
async def test_a_worker_refuses_an_agent_with_an_inbox(tmp_path):
    steered = agent(middleware=[Inbox(lambda step: step.deps)])
    with pytest.raises(ValueError, match="'support' has an Inbox"):
        await serve({"support": steered}, tmp_path / "runs.db", "127.0.0.1:1")
