"""Workers are killed, frozen and cut off, while runs are stopped. FAULTS sets how often."""

import asyncio
import os
import signal
from collections import Counter
from random import Random

import psycopg
import pytest

from statemachine_agent.stores import StoreError
from statemachine_agent.temporal.server import queue_of

from ..stores import office
from .test_processes import start

pytestmark = pytest.mark.servers
FAULTS = int(os.environ.get("FAULTS", "8"))


async def see_through(client, name, goal, stopping):
    """Allow every call, until the run ends or `stopping` is set. A failed workflow raises."""
    run_id = None
    while True:
        try:
            run_id = run_id or await start(client, name, goal)
            waits = [asyncio.create_task(each) for each in (client.wait(run_id), stopping.wait())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for each in waits:
                each.cancel()
            run = await (client.stop(run_id) if stopping.is_set() else waits[0])
            if run.finished:
                return run
            for pending in run.pending:
                run = run.allow(pending.id)
            await client.resume(run)
        except StoreError:  # The client's connection was dropped too.
            await asyncio.sleep(0.1)


async def trial(cluster):
    dice, client, asked = Random(0), await cluster.client(), cluster.folder / "asked"
    workers, runs = {each.pid: each for each in (cluster.worker("office") for _ in "abc")}, []
    asked.touch()

    def drop():
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        with psycopg.connect(cluster.url, autocommit=True) as db:
            db.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")

    for number in range(FAULTS):
        goal, stopping = f"run{number}", asyncio.Event()
        work = see_through(client, f"{cluster.name}office", goal, stopping)
        runs.append(asyncio.create_task(work))
        turns, lines = dice.randint(1, 5), []
        while len(lines) < turns and not runs[-1].done():
            await asyncio.sleep(0.005)
            lines = [e.split() for e in asked.read_text().splitlines() if e.endswith(goal)]
        worker = workers.get(int(lines[-1][0])) or dice.choice(list(workers.values()))
        if number % 4 == 0:
            workers.pop(worker.pid).kill()
            fresh = cluster.worker("office")
            workers[fresh.pid] = fresh
        elif number % 4 == 1:
            worker.send_signal(signal.SIGSTOP)
            asyncio.get_running_loop().call_later(7, worker.send_signal, signal.SIGCONT)
            drop()
        elif number % 4 == 2:
            drop()
        if dice.random() < 0.5:
            stopping.set()
    ended = await asyncio.gather(*runs)
    workflows = client.temporal.list_workflows(f"TaskQueue = '{queue_of(f'{cluster.name}office')}'")
    return ended, {each.status.name async for each in workflows}


def test_no_fault_with_or_without_a_stop_leaves_a_workflow_failed(cluster):
    runs, statuses = asyncio.run(asyncio.wait_for(trial(cluster), 120 + 10 * FAULTS))
    print(Counter(run.reason or run.state for run in runs))
    assert statuses - {"RUNNING"} == {"COMPLETED"}  # The list of workflows lags a little.
    assert {run.reason for run in runs} <= {None, "interrupted", "quota"}
    lines = [each.split() for each in (cluster.folder / "refunded").read_text().splitlines()]
    assert max(Counter((goal, order) for _, goal, order, _ in lines).values()) == 1
    model_calls = Counter((cluster.folder / "asked").read_text().split()[1::2])
    assert max(model_calls.values()) * office.CALL_TOKENS <= office.CAP
