"""Real processes on one store. KILLS sets how often one is killed."""

import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random

from ..cast import eventually

KILLS = int(os.environ.get("KILLS", "15"))
WORKER = Path(__file__).with_name("worker.py")


def start(*argument_lists):
    """Workers that open the store together, load their runs, and then begin together."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, WORKER, *map(str, each)], **pipes)
        for each in argument_lists
    ]
    for stage in ("ready\n", "loaded\n"):
        assert [worker.stdout.readline() for worker in workers] == [stage] * len(workers)
        for worker in workers:
            print(file=worker.stdin, flush=True)
    return workers


def outcomes(workers):
    return [worker.communicate(timeout=120)[0].strip() for worker in workers]


def results_of(run):
    return [
        *(m for m in run.messages if m.role == "tool"),
        *(s.result for s in run.batch if s.result),
    ]


def test_killed_at_random_points_a_run_repeats_no_effect_and_loses_no_result(
    store, where, tmp_path
):
    dice, file, turns, kept, states = Random(0), tmp_path / "effects", 15 * KILLS, [], Counter()
    for _ in range(KILLS):
        # Loading a long run takes a while, in which a worker that had begun would use up its turns.
        hops = len(store.load("run").path) if kept else 0
        (worker,) = start([where, "run", file, turns])
        eventually(lambda hops=hops: store.entries("run", "path", hops))
        time.sleep(dice.uniform(0, 0.01))
        worker.kill()
        assert outcomes([worker]) == [""]
        store.close()
        run = store.load("run")
        assert all(result in results_of(run) for result in kept[-9:])
        kept, states = results_of(run), states + Counter([run.state])
    assert outcomes(start([where, "run", file, turns])) == ["done"]

    effects, results = Counter(file.read_text().split()), results_of(store.load("run"))
    wrote = {result.content.removeprefix("wrote ") for result in results if not result.is_error}
    unknown = [result for result in results if result.content.startswith("Outcome unknown")]
    print(f"killed in {dict(states)}; {len(effects)} effects, {len(unknown)} outcomes unknown")
    assert (max(effects.values()), wrote <= effects.keys()) == (1, True)
    assert len(wrote) + len(unknown) == len(results) == 3 * turns


def test_killed_at_random_points_sub_agents_go_on_and_repeat_no_effect(store, where, tmp_path):
    dice, file, turns, ended = Random(0), tmp_path / "effects", 8 * KILLS, 0
    arguments = [where, "run", file, turns, "nested"]
    file.touch()
    for _ in range(KILLS):
        size = file.stat().st_size
        (worker,) = start(arguments)
        eventually(lambda size=size: file.stat().st_size > size)
        time.sleep(dice.uniform(0, 0.01))
        worker.kill()
        assert outcomes([worker]) == [""]
        store.close()
        before, ended = ended, sum(bool(each.result) for each in store.load("run").calls())
        assert ended >= before
    assert outcomes(start(arguments)) == ["done"]

    run, effects = store.load("run"), Counter(file.read_text().split())
    leaves = [each for each in run.calls() if each.depth == 2]
    wrote = {each.call.arguments["text"] for each in leaves if each.status == "ok"}
    statuses = Counter(each.status for each in leaves)
    print(f"{len(effects)} effects; {dict(statuses)}")
    assert (max(effects.values()), wrote <= effects.keys()) == (1, True)
    assert statuses["ok"] + statuses["unknown"] == len(leaves) == 6 * turns
    below = next(each.run for each in run.calls())
    assert run.usage.total_tokens > below.usage.total_tokens


def test_eight_processes_make_and_share_one_store(where, tmp_path):
    workers = start(*([where, f"run{n}", tmp_path / f"{n}", 20] for n in range(8)))
    assert outcomes(workers) == ["done"] * 8


def test_of_two_that_resume_one_run_exactly_one_proceeds(where, tmp_path):
    arguments = [where, "run", tmp_path / "effects", 20]
    loser, winner = sorted(outcomes(start(arguments, arguments)))
    assert (loser.split()[0], winner) == ("RunBusy", "done")
    assert len((tmp_path / "effects").read_text().split()) == 60
