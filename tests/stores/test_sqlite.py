import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from statemachine_agent.middleware import MaxTurns, Timeout
from statemachine_agent.stores import Conversation, Save, SQLiteStore, StoreError
from statemachine_agent.testing import call

from ..cast import agent, endless, eventually, python, results


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def filled(path):
    save = Save(path)
    run = endless(MaxTurns(30), save).run("Go.")
    save.store.close()
    return run


def overwrite(path, start):
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * 4096 + data[start + 4096 :])


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda p: p.write_text("Dear diary,\n" * 99), "is damaged, or is no store"),
        (lambda p: p.write_text("\n"), "is damaged, or is no store"),
        (lambda p: execute(p, "CREATE TABLE fields (x)"), "another program's database"),
        (lambda p: (filled(p), execute(p, "PRAGMA user_version = 4")), "has format version 4"),
        (lambda p: (filled(p), os.truncate(p, 10_000)), "is damaged"),
        (lambda p: (filled(p), overwrite(p, 5 * 4096)), "is damaged"),
    ],
)
def test_a_file_that_cannot_serve_is_named_and_left_untouched(tmp_path, spoil, problem):
    spoil(path := tmp_path / "mine.db")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    with pytest.raises(StoreError, match=problem) as caught:
        SQLiteStore(path)
    assert "mine.db" in str(caught.value)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE fields SET value = '{' WHERE name = 'head'",
        "DELETE FROM fields WHERE name = 'notes'",
        "DELETE FROM entries WHERE log = 'messages' AND position = 3",
        "UPDATE entries SET value = '7' WHERE log = 'path'",
    ],
)
def test_a_damaged_run_is_named(tmp_path, statement):
    run = filled(tmp_path / "mine.db")
    execute(tmp_path / "mine.db", statement)
    with pytest.raises(StoreError, match=rf"run {run.id} in the store .*mine\.db is damaged"):
        SQLiteStore(tmp_path / "mine.db").load(run.id)


def test_a_missing_file_is_not_made_by_a_reader(tmp_path):
    with pytest.raises(StoreError, match="there is no store file at"):
        SQLiteStore(tmp_path / "typo.db", create=False)
    assert list(tmp_path.iterdir()) == []


RUN = """
import fcntl, os, resource, sys
from statemachine_agent import Agent
from statemachine_agent.stores import Save, StoreError
from statemachine_agent.testing import FunctionModel, call
ran = []
def act() -> str:
    ran.append(1)
    return "x" * 1000
agent = Agent(FunctionModel(lambda _: call("act")), [act])
{}
try:
    agent.replace(middleware=[Save(sys.argv[1])]).run("Go.")
except StoreError as error:
    print(len(ran), error)
"""


def test_a_full_disk_stops_the_run_and_no_call_has_run_unrecorded(tmp_path):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))"
    count, message = python(RUN.format(limit), tmp_path / "mine.db").stdout.split(" ", 1)
    assert "mine.db cannot be used" in message
    store = SQLiteStore(tmp_path / "mine.db")
    run = store.load(store.runs()[0]["id"])
    recorded = sum(m.role == "tool" for m in run.messages) + sum(s.started for s in run.batch)
    assert 0 < int(count) == recorded


def test_a_read_only_store_stops_the_run_before_any_call():
    folder = Path(tempfile.mkdtemp())
    try:
        filled(folder / "mine.db")
        folder.chmod(0o777)
        (folder / "mine.db-lock").chmod(0o666)
        (folder / "mine.db").chmod(0o444)
        not_root = "os.getuid() or os.setuid(65534)"
        said = python(RUN.format(not_root), folder / "mine.db").stdout
    finally:
        shutil.rmtree(folder)
    assert said.startswith("0 the store")
    assert "readonly" in said


def test_another_writer_s_lock_does_not_block_the_event_loop(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mine.db", check_same_thread=False)) as other:
        save = Save(tmp_path / "mine.db")

        def lock() -> None:
            other.execute("BEGIN IMMEDIATE")

        run = agent(call("lock"), tools=[lock], middleware=[Timeout(0.3), save]).run("Go.")
    assert run.reason == "timeout"
    eventually(lambda: save.store.load(run.id) == run)


def test_the_log_file_stays_small_in_a_long_run(tmp_path):
    save = Save(tmp_path / "mine.db")
    endless(MaxTurns(600), save).run("Go.")
    assert (tmp_path / "mine.db-wal").stat().st_size < 10_000_000


def test_a_tool_that_reads_the_store_s_files_lifts_no_lock(tmp_path):
    other = """
    import sys
    from statemachine_agent.stores import SQLiteStore
    store = SQLiteStore(sys.argv[1])
    (run,) = store.runs()
    print(run["turns"], flush=True)
    with store.claim(run["id"]):
        print("claimed")
    """

    def snoop() -> str:
        for file in tmp_path.iterdir():
            file.read_bytes()
        return python(other, tmp_path / "mine.db").stdout

    script = call("snoop"), call("snoop"), "Ok."
    run = agent(*script, tools=[snoop], middleware=[Save(tmp_path / "mine.db")]).run("Go.")
    assert results(run) == ["1\n", "2\n"]


def test_a_reader_does_not_turn_an_empty_file_into_a_store(tmp_path):
    (tmp_path / "mine.db").touch()
    with pytest.raises(StoreError, match="is no store"):
        SQLiteStore(tmp_path / "mine.db", create=False)
    assert (tmp_path / "mine.db").read_bytes() == b""


@pytest.mark.parametrize(
    "where", ["sqlite:///runs.db", "postgresql+psycopg://u:pw@h/db", ":memory:"]
)
def test_another_library_s_address_is_refused_and_not_taken_for_a_path(
    where, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=r"^a store is the path of a SQLite file, or a postgresql"):
        Save(where)
    assert list(tmp_path.iterdir()) == []


def test_a_backup_that_vacuum_made_can_be_written_to(tmp_path):
    run = Conversation(tmp_path / "runs.db", "ann").run(agent("Yes."), "One.")
    with closing(sqlite3.connect(tmp_path / "runs.db")) as db:
        db.execute("VACUUM INTO ?", [str(tmp_path / "backup.db")])
    later = Conversation(tmp_path / "backup.db", "ann").run(agent("No."), "Two.")
    assert later.messages.starts_with(run.messages)
