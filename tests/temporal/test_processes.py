"""Workers as processes of their own, started by the command."""

import asyncio
import signal

import pytest
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

from examples import adder, research, text_protocol, workspace
from statemachine_agent.temporal import RemoteError
from statemachine_agent.temporal.server import queue_of

from ..cast import asynchronous, eventually, results
from ..loopback import message, message_events, use_block
from . import agents

pytestmark = pytest.mark.servers


async def start(client, name, goal="Go.", history=()):
    """A process may need longer to start than a client waits for one."""
    while True:
        try:
            return await client.submit(name, goal, history)
        except RemoteError as error:
            if "no worker serves" not in str(error):
                raise


async def until_serving(client, name, worker):
    """Wait until this process asks for work. SIGTERM kills one that is still importing."""
    queue, service = TaskQueue(name=queue_of(name)), client.temporal.workflow_service
    request = DescribeTaskQueueRequest(namespace=client.temporal.namespace, task_queue=queue)
    while True:
        assert worker.poll() is None
        pollers = (await service.describe_task_queue(request)).pollers
        if any(each.identity.startswith(f"{worker.pid}@") for each in pollers):
            return
        await asyncio.sleep(0.1)


def notes(cluster, name):
    file = cluster.folder / name
    return list(map(int, file.read_text().split())) if file.exists() else []


def facts(run):
    path = [(hop.source, hop.dest) for hop in run.path]
    return run.state, run.reason, run.answer, run.turns, run.usage, list(run.messages), path


@asynchronous
async def test_the_reference_agents_end_as_they_do_in_one_process(cluster, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-a-secret-key")
    goals = {
        "adder": adder.GOAL,
        "population": research.POPULATION,
        "product": research.PRODUCT,
        "limited": research.POPULATION,
        "solver": text_protocol.GOAL,
    }
    for _ in range(2):
        cluster.worker(*goals, "assistant")
    client = await cluster.client()
    for name, goal in goals.items():
        remote = await client.wait(await start(client, cluster.name + name, goal))
        assert facts(remote) == facts(await getattr(agents, name).arun(goal))

    local, history = workspace.assistant(cluster.folder / "local"), ()
    for text in ("milk", "eggs"):
        for block in 2 * [
            use_block("write_file", {"path": "inbox/new.txt", "content": f"{text}\n"}),
            use_block("run_command", {"command": "cat inbox/new.txt >> notes.txt"}),
            use_block("read_file", {"path": "notes.txt"}),
            "Noted.",
        ]:
            server.stream(*message_events(message(block)))
        remote = await client.wait(await start(client, f"{cluster.name}assistant", text, history))
        assert facts(remote) == facts(await local.arun(text, history))
        history = remote.messages
    assert results(remote)[-1] == "milk\neggs\n"
    assert "sk-a-secret-key" in str(server.headers[0])

    handle = client.temporal.get_workflow_handle(f"statemachine-agent-{remote.id}")
    events = b"".join(each.SerializeToString() for each in (await handle.fetch_history()).events)
    assert remote.id.encode() in events
    assert [word for word in (b"secret", b"eggs", b"Noted", b"notes.txt") if word in events] == []
    assert "secret" not in remote.to_json() + str(cluster.store.fields(remote.id))


async def caught_at(cluster, name, note):
    """A run on two workers, and the one that has just left this note."""
    workers, client = (
        {w.pid: w for w in (cluster.worker(name) for _ in "ab")},
        await cluster.client(),
    )
    run_id = await start(client, cluster.name + name)
    (pid,) = eventually(lambda: notes(cluster, note))
    return client, run_id, workers[pid]


@asynchronous
async def test_a_worker_is_killed_in_a_tool_call_and_the_other_finishes_without_repeating_it(
    cluster,
):
    client, run_id, victim = await caught_at(cluster, "payer", "pay")
    victim.kill()
    run = await client.wait(run_id)
    assert (run.state, run.turns, run.usage.total_tokens) == ("done", 2, 40)
    assert (notes(cluster, "pay"), results(run)[0][:15]) == ([victim.pid], "Outcome unknown")


@asynchronous
async def test_a_tool_that_is_safe_to_repeat_runs_again_on_the_other_worker(cluster):
    client, run_id, victim = await caught_at(cluster, "repeater", "pay")
    victim.kill()
    assert results(await client.wait(run_id)) == ["Paid."]
    assert len(set(notes(cluster, "pay"))) == 2


@asynchronous
async def test_a_model_call_that_is_lost_with_its_worker_costs_its_input_and_is_no_turn(cluster):
    client, run_id, victim = await caught_at(cluster, "asker", "ask")
    victim.kill()
    run = await client.wait(run_id)
    assert (run.answer, run.turns, run.usage.output_tokens) == ("Hello.", 1, 10)
    assert run.usage.input_tokens == 100 + run.usage.estimated_tokens > 100


@asynchronous
async def test_the_time_that_a_dead_worker_had_used_counts_towards_the_deadline(cluster):
    client, run_id, victim = await caught_at(cluster, "waiter", "ask")
    eventually(lambda: cluster.store.load(run_id).elapsed > 1.5)
    victim.kill()
    run = await client.wait(run_id)
    assert (run.reason, len(notes(cluster, "ask"))) == ("timeout", 2)
    assert run.path[-1].exchanges[-1].seconds < 1.5  # The second call got only what was left.


@asynchronous
async def test_a_frozen_worker_keeps_its_run_so_that_no_call_runs_twice(cluster):
    client, run_id, sleeper = await caught_at(cluster, "repeater", "pay")
    sleeper.send_signal(signal.SIGSTOP)
    handle = client.temporal.get_workflow_handle(f"statemachine-agent-{run_id}")
    while "elsewhere" not in str((await handle.describe()).raw_description.pending_activities):
        await asyncio.sleep(0.2)
    assert notes(cluster, "pay") == [sleeper.pid]
    sleeper.kill()
    assert (await client.wait(run_id)).state == "done"


@asynchronous
async def test_a_run_waits_for_approval_through_a_restart_of_every_worker(cluster):
    workers, client = [cluster.worker("refunder") for _ in "ab"], await cluster.client()
    run = await client.wait(await start(client, f"{cluster.name}refunder"))
    assert (run.state, notes(cluster, "refund")) == ("paused", [])
    await until_serving(client, f"{cluster.name}refunder", workers[1])
    workers[0].kill()
    workers[1].terminate()
    assert [worker.wait(60) for worker in workers] == [-signal.SIGKILL, 0]

    await client.resume(run.allow(run.pending[0].id))
    fresh = cluster.worker("refunder")
    run = await client.wait(run.id)
    await client.resume(run.deny(run.pending[0].id, "Once is enough."))
    run = await client.wait(run.id)
    assert (run.reason, run.turns, notes(cluster, "refund")) == ("max_turns", 2, [fresh.pid])
    assert results(run) == ["Refunded.", "Not run: permission was denied. Once is enough."]


@asynchronous
async def test_a_stop_just_after_the_runs_worker_has_died_halts_the_run(cluster):
    client, run_id, victim = await caught_at(cluster, "payer", "pay")
    victim.kill()
    run = await client.stop(run_id)
    assert (run.reason, [each.status for each in run.calls()]) == ("interrupted", ["unknown"])
