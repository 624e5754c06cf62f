"""A client and a worker in this process, on the real servers."""

import asyncio
import subprocess

import pytest

from examples import plan_act_reflect
from statemachine_agent import Agent, Context, ModelError
from statemachine_agent.cli import main
from statemachine_agent.middleware import Approval, MaxTurns, Retry, Timeout
from statemachine_agent.policy import APPROVED, Fact, Require
from statemachine_agent.stores import Quota, RunBusy, StoreError
from statemachine_agent.temporal import AgentClient, RemoteError, workflow
from statemachine_agent.testing import FunctionModel, ScriptedModel, call, replay

from .. import servers
from ..cast import ADD, Counting, add, agent, asynchronous, endless, hooked, results
from ..loopback import free_port
from ..policy.shop import FIND, Shop, refund, refusals, verified
from ..trees import office

pytestmark = pytest.mark.servers


@asynchronous
async def test_a_server_that_is_down_and_an_unknown_agent_are_named(cluster):
    nowhere = f"127.0.0.1:{free_port()}"
    with pytest.raises(RemoteError, match=f"cannot reach a Temporal server at {nowhere}"):
        await AgentClient.connect(cluster.store, nowhere)
    async with cluster.serving(agent()) as client:
        with pytest.raises(RemoteError, match="no worker serves an agent named 'nobody'"):
            await client.run("nobody", "Go.")
        with pytest.raises(RemoteError, match="has no run 'nothing'"):
            await client.wait("nothing")
    assert cluster.store.runs() == []


def test_the_command_says_in_one_line_that_the_server_is_down(cluster, capsys):
    arguments = ["--agent", "examples.adder:agent", "--store", cluster.url]
    assert main(["worker", *arguments, "--server", f"127.0.0.1:{free_port()}"]) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: cannot reach a Temporal")


@asynchronous
async def test_a_wait_ends_when_the_server_dies(cluster):
    with servers.temporal() as (cluster.address, server):
        worker, client = cluster.worker("payer"), await cluster.client()
        while not cluster.store.runs():
            await asyncio.gather(
                client.submit(f"{cluster.name}payer", "Go."), return_exceptions=True
            )
        waiting = asyncio.create_task(client.wait(cluster.store.runs()[0]["id"]))
        await asyncio.sleep(0.2)
        worker.kill()
        server.kill()
        with pytest.raises(RemoteError, match=f"the Temporal server at {cluster.address} failed"):
            await waiting


@asynchronous
async def test_a_failing_model_is_tried_as_often_as_retry_says_and_no_more(cluster):
    model = FunctionModel(lambda _: ModelError("busy", retryable=True, retry_after=0))
    async with cluster.serving(Agent(model, middleware=[Retry(3), MaxTurns(5)])) as client:
        run = await client.run(cluster.name, "Go.")
    assert (run.reason, len(model.requests)) == ("model_error", 3)


@asynchronous
async def test_a_stop_reaches_a_call_that_is_under_way(cluster):
    async with cluster.serving(agent(call("hang"), middleware=[MaxTurns(2)])) as client:
        run_id = await client.submit(cluster.name, "Go.")
        while not any(slot.started for slot in (await client.load(run_id)).batch):
            await asyncio.sleep(0.05)
        run = await client.stop(run_id)
        assert (run.reason, results(run)[0][:15]) == ("interrupted", "Outcome unknown")
        assert await client.stop(run_id) == run


@asynchronous
async def test_a_stop_ends_a_busy_loop_and_a_paused_run(cluster):
    gate = Approval(["add"], when=lambda _: gated)
    async with cluster.serving(endless(MaxTurns(10**6), gate)) as client:
        gated = False
        for wait in (0, 0.1, 0.2, 0.3):
            run_id = await client.submit(cluster.name, "Go.")
            await asyncio.sleep(wait)
            assert (await client.stop(run_id)).reason == "interrupted"
        gated = True
        run = await client.stop((await client.run(cluster.name, "Go.")).id)
    assert (run.reason, results(run)) == ("interrupted", ["Not run: the run halted (interrupted)."])


@asynchronous
async def test_a_timeout_in_a_stuck_middleware_is_saved_before_the_client_reads_it(cluster):
    async def hang(step, call_next):
        await asyncio.Event().wait()

    stuck = hooked(on={"dispatch"}, wrap=hang)
    async with cluster.serving(agent(ADD, middleware=[Timeout(0.5), stuck])) as client:
        assert (await client.run(cluster.name, "Go.")).reason == "timeout"


@asynchronous
async def test_a_halted_run_goes_on_under_a_higher_limit(cluster):
    async with cluster.serving(endless(MaxTurns(1))) as client:
        run = await client.run(cluster.name, "Go.")
        with pytest.raises(ValueError, match="reopen"):
            await client.resume(run)
    async with cluster.serving(endless(MaxTurns(3))) as client:
        await client.resume(run.reopen())
        run = await client.wait(run.id)
    assert (run.reason, run.turns, run.usage.total_tokens) == ("max_turns", 3, 45)


@asynchronous
async def test_a_decision_on_a_stale_copy_is_refused(cluster):
    async with cluster.serving(endless(MaxTurns(3), Approval(["add"]))) as client:
        first = await client.run(cluster.name, "Go.")
        await client.resume(first)  # With nothing decided, it pauses again.
        first = await client.wait(first.id)
        await client.resume(first.deny(first.pending[0].id))
        assert (await client.wait(first.id)).turns == 2
        with pytest.raises(RunBusy, match="has moved on"):
            await client.resume(first.allow(first.pending[0].id))


@asynchronous
async def test_of_two_decisions_on_one_call_the_first_stands(cluster):
    async with cluster.serving(endless(MaxTurns(1), Approval(["add"]))) as client:
        run = await client.run(cluster.name, "Go.")
    await client.resume(run.deny(run.pending[0].id))
    with pytest.raises(RunBusy, match="has moved on"):
        await client.resume(run.allow(run.pending[0].id))


@asynchronous
async def test_a_bug_fails_the_run_once_keeps_its_message_on_the_worker_and_can_be_resumed(cluster):
    bugs = ["a secret"]

    async def buggy(step, call_next):
        if bugs:
            raise KeyError(bugs.pop())
        return await call_next(step)

    stack = [MaxTurns(2), hooked(on={"check_controls"}, wrap=buggy)]
    async with cluster.serving(agent(ADD, "42", middleware=stack)) as client:
        run_id = await client.submit(cluster.name, "Go.")
        with pytest.raises(RemoteError, match=r"a step raised KeyError; see the worker's log$"):
            await client.wait(run_id)
        await client.resume(await client.load(run_id))
        assert (await client.wait(run_id)).answer == "42"


@asynchronous
async def test_a_store_that_fails_for_a_moment_delays_the_run_and_repeats_no_call(
    cluster, monkeypatch
):
    ran, write = [], cluster.store.write

    def failing(*_):
        monkeypatch.setattr(cluster.store, "write", write)
        raise StoreError("it is restarting")

    def pay(context: Context[str]) -> str:
        ran.append(context.deps)
        monkeypatch.setattr(cluster.store, "write", failing)
        return "Paid."

    async with cluster.serving(agent(call("pay"), "Done.", tools=[pay]), deps="euros") as client:
        run = await client.run(cluster.name, "Go.")
    assert (run.state, ran, results(run)) == ("done", ["euros"], ["Paid."])


@asynchronous
async def test_a_long_run_starts_new_histories_and_no_step_reads_a_message_twice(
    cluster, monkeypatch
):
    read, entries = [], cluster.store.entries

    def counting(record, log, start):
        found = entries(record, log, start)
        read.extend(found if log == "messages" else ())
        return found

    monkeypatch.setattr(workflow, "STEPS_PER_HISTORY", 7)
    monkeypatch.setattr(cluster.store, "entries", counting)
    async with cluster.serving(endless(MaxTurns(10))) as client:
        run = await client.run(cluster.name, "Go.")
        handle = client.temporal.get_workflow_handle(f"statemachine-agent-{run.id}")
        steps = sum(
            event.HasField("activity_task_scheduled_event_attributes")
            for event in (await handle.fetch_history()).events
        )
    assert (len(run.path), steps) == (40, 20 % 7)  # A turn is four transitions and two steps.
    assert len(read) == 1 + len(run.messages)  # The goal by the worker, and all by the client.


@asynchronous
async def test_a_custom_machine_starts_in_its_own_state_and_its_run_replays(cluster):
    planner = plan_act_reflect.agent.replace(model=ScriptedModel(plan_act_reflect.script))
    async with cluster.serving(planner) as client:
        run = await client.run(cluster.name, "What is the area?")
    assert (run.path[0].source, run.answer) == ("plan", "360 square metres")
    assert replay(planner, run)


@asynchronous
async def test_temporal_s_own_cancel_halts_the_run(cluster):
    async with cluster.serving(agent(call("hang"), middleware=[MaxTurns(2)])) as client:
        run_id = await client.submit(cluster.name, "Go.")
        while not any(slot.started for slot in (await client.load(run_id)).batch):
            await asyncio.sleep(0.05)
        handle = client.temporal.get_workflow_handle(f"statemachine-agent-{run_id}")
        await handle.cancel()
        run = await client.wait(run_id)
        assert (run.reason, (await handle.describe()).status.name) == ("interrupted", "CANCELED")


@asynchronous
async def test_workers_and_clients_read_the_sdk_s_own_settings(cluster, monkeypatch):
    create = ["operator", "namespace", "create", "-n", cluster.name, "--address", cluster.address]
    subprocess.run([servers.PROGRAMS / "temporal", *create], check=True, capture_output=True)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", cluster.name)
    monkeypatch.setenv("TEMPORAL_ADDRESS", cluster.address)
    cluster.address = None
    async with cluster.serving(agent("Ok.")) as client:
        while not cluster.store.runs():  # A new namespace takes a moment to be known everywhere.
            await asyncio.gather(client.submit(cluster.name, "Go."), return_exceptions=True)
        run = await client.wait(cluster.store.runs()[0]["id"])
    assert (run.answer, client.temporal.namespace) == ("Ok.", cluster.name)


@pytest.mark.parametrize(
    ("variable", "value", "problem"),
    [
        ("TEMPORAL_NAMESPACE", "nowhere", "the Temporal namespace 'nowhere' cannot be used"),
        ("TEMPORAL_TLS", "true", "with TLS; start one"),
        ("TEMPORAL_API_KEY", "a-secret-key", "with TLS; start one"),
        ("TEMPORAL_TLS_CLIENT_CERT_PATH", "missing.pem", "settings cannot be read"),
    ],
)
def test_a_setting_that_does_not_suit_the_server_is_one_line(
    cluster, capsys, monkeypatch, variable, value, problem
):
    monkeypatch.setenv(variable, value)
    arguments = ["--agent", "examples.adder:agent", "--store", cluster.url]
    assert main(["worker", *arguments, "--server", cluster.address]) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert (last[:6], problem in last, "secret" in last) == ("error:", True, False)


@asynchronous
async def test_a_quota_holds_on_the_workers(cluster):
    quota = Quota(cluster.store, tokens=1000)
    async with cluster.serving(Agent(Counting(100, 50), [add], middleware=[quota])) as client:
        runs = await asyncio.gather(*(client.run(cluster.name, "Go.") for _ in range(4)))
    assert {run.reason for run in runs} == {"quota"}
    assert sum(run.usage.total_tokens for run in runs) == 1000 - quota.left() == 900


@asynchronous
async def test_a_sub_agent_s_call_waits_for_approval_through_a_restart(cluster):
    paid = []
    async with cluster.serving(office(paid)) as client:
        run = await client.run(cluster.name, "Go.")
    assert (run.state, [each.name for each in run.pending], paid) == ("paused", ["refund"], [])
    await client.resume(run.allow(run.pending[0].id, by="ann"))
    with pytest.raises(RunBusy):
        await client.resume(run.deny(run.pending[0].id))
    async with cluster.serving(office(paid)) as client:
        run = await client.wait(run.id)
    assert (run.state, paid, run.calls()[-1].decision.by) == ("done", [5], "ann")


@asynchronous
async def test_a_policy_refuses_and_asks_through_a_restart(cluster):
    def support():
        rules = [Require("refund", verified, APPROVED), Require("done", Fact("paid", "refund"))]
        return (shop := Shop()).agent(rules, refund(), "No.", FIND, refund()).replace(
            clock=None
        ), shop

    async with cluster.serving(support()[0]) as client:
        run = await client.run(cluster.name, "Go.")
    assert (run.state, refusals(run), run.turns) == ("paused", ["refund"], 4)
    await client.resume(run.allow(run.pending[0].id))
    again, shop = support()
    async with cluster.serving(again) as client:
        run = await client.wait(run.id)
    assert (run.answer, shop.started) == ("Refunded 10.", ["refund A1"])
