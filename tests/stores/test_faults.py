"""Three workers share runs on real PostgreSQL, through random faults. FAULTS sets how many."""

import multiprocessing
import os
import signal
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from random import Random

import psycopg
import pytest

from statemachine_agent.policy import audit
from statemachine_agent.stores import PostgresStore
from statemachine_agent.stores.journal import save_once

from ..cast import eventually
from . import office

pytestmark = pytest.mark.servers
FAULTS = int(os.environ.get("FAULTS", "24"))
SIGNS_OF_DAMAGE = ("bug", "duplicate key", "damaged", "only grows")


class Trial:
    def __init__(self, url, folder, checks_claims=True):
        self.url, self.folder, self.dice = url, folder, Random(0)
        self.store = PostgresStore(f"{url}?application_name=trial")
        self.agent, self.arguments = office.office(self.store, folder), (url, folder, checks_claims)
        self.processes = multiprocessing.get_context("forkserver")
        self.processes.set_forkserver_preload([office.__name__, "psycopg"])
        self.workers, self.unfinished, self.seen = {}, set(), Counter()
        for name in ("asked", "refunded", "errors"):
            (folder / name).touch()

    def __enter__(self):
        for _ in range(3):
            self.hire()
        return self

    def __exit__(self, *error):
        for worker in self.workers.values():
            worker.kill()
            worker.join()
        self.store.close()

    def hire(self):
        (worker := self.processes.Process(target=office.work, args=self.arguments)).start()
        self.workers[worker.pid] = worker

    def lines(self, name):
        return [line.split() for line in (self.folder / name).read_text().splitlines()]

    def busy_worker(self):
        """Keeps two runs going, and gives the next worker that asks the model."""
        before = (self.folder / "asked").stat().st_size

        def has_asked():
            self.check_finished_runs()
            while len(self.unfinished) < 2:
                run_id = f"run{self.seen['runs']}"
                save_once(self.store, self.agent.start(run_id).replace(id=run_id))
                self.unfinished.add(run_id)
                self.seen["runs"] += 1
            return (self.folder / "asked").stat().st_size > before

        eventually(has_asked)
        return self.workers.get(int(self.lines("asked")[-1][0])) or self.busy_worker()

    def harm(self):
        worker = self.busy_worker()
        time.sleep(self.dice.uniform(0, 0.02))
        fault = self.dice.choice([self.kill, self.drop, self.freeze, self.delete])
        fault(worker)
        self.seen[fault.__name__] += 1

    def kill(self, worker):
        self.workers.pop(worker.pid).kill()
        worker.join()
        self.hire()

    def drop(self, worker):
        with psycopg.connect(self.url, autocommit=True, application_name="trial") as db:
            db.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND application_name <> 'trial'"
            )

    def freeze(self, worker):
        """It loses its claims while it is frozen, and wakes once the others have gone on."""
        os.kill(worker.pid, signal.SIGSTOP)
        self.drop(worker)
        for _ in range(self.dice.randint(2, 12)):
            self.busy_worker()
        if self.dice.random() < 0.3:
            self.delete(worker)
        os.kill(worker.pid, signal.SIGCONT)

    def delete(self, worker):
        moment = datetime.now(UTC)
        self.check_finished_runs()
        self.seen["deleted runs"] += len(self.store.delete_before(moment))

    def check_finished_runs(self):
        errors = (self.folder / "errors").read_text().splitlines()
        assert [line for line in errors if any(sign in line for sign in SIGNS_OF_DAMAGE)] == []
        states = {each["id"]: each["state"] for each in self.store.runs()}
        going = {run_id for run_id, state in states.items() if state not in ("done", "halted")}
        assert going <= self.unfinished <= states.keys(), "a run was lost, or has come back"
        for run_id in self.unfinished - going:
            self.check(self.store.load(run_id))
        self.unfinished = going

    def check(self, run):
        calls = [each for each in run.calls() if each.depth]
        really = {line[3] for line in self.lines("refunded") if line[1] == run.id}
        by_status = {status: set() for status in ("ok", "unknown", "not_run")}
        for each in calls:
            by_status[each.status].add(each.call.arguments["number"])
        assert by_status["ok"] <= really <= by_status["ok"] | by_status["unknown"]
        assert (run.reason in (None, "quota"), audit(self.agent, run)) == (True, [])
        self.seen.update([run.reason or "done", *(f"{each.status} calls" for each in calls)])

    def finish(self):
        eventually(lambda: self.check_finished_runs() or not self.unfinished)
        refunds = Counter((goal, order) for _, goal, order, _ in self.lines("refunded"))
        model_calls = Counter(goal for _, goal in self.lines("asked"))
        assert max(refunds.values()) == 1
        assert max(model_calls.values()) * office.CALL_TOKENS <= office.CAP


def test_no_fault_damages_a_run_repeats_a_call_or_breaks_a_rule_or_a_cap(new_database, tmp_path):
    with Trial(new_database(), tmp_path) as trial:
        for _ in range(FAULTS):
            trial.harm()
        trial.finish()
    print(dict(trial.seen))
    assert trial.seen["done"]


def test_the_trial_finds_the_damage_if_writes_are_not_checked_against_the_claim(
    new_database, tmp_path
):
    with Trial(new_database(), tmp_path, checks_claims=False) as trial, suppress(AssertionError):
        for _ in range(300):
            trial.harm()
        trial.finish()
        pytest.fail("it found nothing")
    print(dict(trial.seen), trial.lines("errors")[-1:])
