"""Stores of formats 1 and 2, with a paused run in them."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest

from statemachine_agent import Agent, Run
from statemachine_agent.cli import main
from statemachine_agent.stores import Conversation, RunBusy, Save
from statemachine_agent.stores.address import open_store
from statemachine_agent.testing import ScriptedModel

from ..cast import add, python, results
from ..test_fixtures import FIXTURES, SAVED, STACK
from ..trees import office
from .test_store import ECHO

POSTGRES_1 = """
    CREATE SCHEMA statemachine_agent;
    CREATE TABLE statemachine_agent.fields (
        record text, name text, value text NOT NULL, PRIMARY KEY (record, name));
    CREATE TABLE statemachine_agent.entries (
        record text, log text, position integer, value text NOT NULL,
        PRIMARY KEY (record, log, position));
    CREATE TABLE statemachine_agent.format AS SELECT 1 AS version;
"""


def sample(where, tmp_path, name, tables):
    if not where.startswith("postgresql"):
        shutil.copy(FIXTURES / name, where)
        with closing(sqlite3.connect(where, isolation_level=None)) as db:
            yield db.execute
        return
    copy = shutil.copy(FIXTURES / name, tmp_path)
    with psycopg.connect(where, autocommit=True) as db, closing(sqlite3.connect(copy)) as file:
        db.execute(f"{tables} SET search_path = statemachine_agent")
        for table in ("fields", "entries"):
            rows = file.execute(f"SELECT * FROM {table}").fetchall()
            insert = f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(rows[0]))})"
            db.cursor().executemany(insert, rows)
        yield db.execute


@pytest.fixture
def old(where, tmp_path):
    """A store as format 1 has it, and a function that runs SQL on a connection to it."""
    yield from sample(where, tmp_path, "store-v1.db", POSTGRES_1)


def version(sql, where):
    query = "SELECT version FROM format" if "postgresql:" in where else "PRAGMA user_version"
    return sql(query).fetchone()[0]


def test_reading_migrates_nothing(old, where, capsys):
    run = Run.from_json(SAVED)
    assert Conversation(where, "ann").last_run() == run
    assert main(["runs", "--store", where]) == main(["show", run.id, "--store", where]) == 0
    assert (version(old, where), capsys.readouterr().out.count(run.id)) == (1, 2)


def test_the_first_write_migrates_and_the_conversation_goes_on_whole(old, where):
    store = open_store(where)
    before = {each["id"]: store.load(each["id"]) for each in store.runs()}
    paused = before.pop(Run.from_json(SAVED).id)
    resuming = Agent(ScriptedModel(["Done."]), [add], "Be exact.", [*STACK, Save(store)])
    ended = resuming.run(paused.allow("second"))
    assert (results(ended), version(old, where)) == (["3", "42", "70"], 3)
    for text in ("One.", "Two."):
        last = Conversation(store, "ann").run(Agent(ECHO), text)
    assert store.load(last.id).messages[:-4] == ended.messages
    assert {run_id: store.load(run_id) for run_id in before} == before
    assert len(Conversation(store, "ann").delete()) == 4


def test_a_process_of_the_first_release_is_refused_its_next_write(old, where):
    write_as_it_does = "INSERT INTO fields SELECT 'other', 'head', '{}'"
    Conversation(where, "bob").run(Agent(ECHO), "Hi.")
    with pytest.raises((sqlite3.Error, psycopg.Error)):
        old(write_as_it_does)
    assert len(open_store(where).runs()) == 3


def test_a_kill_in_the_middle_of_the_migration_leaves_format_1_whole(old, where):
    code = """
        import os, sqlite3, sys
        import psycopg
        from statemachine_agent.stores.address import open_store
        def die_at_the_new_version(statement):
            if "user_version = 3" in statement:
                os.kill(os.getpid(), 9)
        connect, execute = sqlite3.connect, psycopg.Connection.execute
        def traced(*arguments, **options):
            (db := connect(*arguments, **options)).set_trace_callback(die_at_the_new_version)
            return db
        def die_before_the_commit(db, query, *rest):
            cursor = execute(db, query, *rest)
            return os.kill(os.getpid(), 9) if "ALTER TABLE" in query else cursor
        sqlite3.connect, psycopg.Connection.execute = traced, die_before_the_commit
        open_store(sys.argv[1]).write("x", {"y": "z"}, [])
    """
    assert (python(code, where).returncode, version(old, where)) == (-9, 1)
    assert len(old("SELECT * FROM fields").fetchall()[0]) == 3
    assert Conversation(where, "bob").run(Agent(ECHO), "Hi.").state == "done"
    assert Conversation(where, "ann").last_run() == Run.from_json(SAVED)


@pytest.mark.skipif(sys.platform != "linux", reason="format 1 was only ever opened on Linux")
def test_a_sqlite_store_is_not_migrated_under_a_claim_of_the_first_release(tmp_path):
    path = shutil.copy(FIXTURES / "store-v1.db", tmp_path)
    hold = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX, 1, 2**50)"
    command = [sys.executable, "-uc", f"{hold}; print(); sys.stdin.read()", f"{path}-lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(RunBusy, match="an older release is advancing a run"):
            Conversation(path, "bob").run(Agent(ECHO), "Hi.")
    assert Conversation(path, "bob").run(Agent(ECHO), "Hi.").state == "done"


POSTGRES_2 = """
    ALTER TABLE statemachine_agent.fields ADD COLUMN format integer NOT NULL;
    UPDATE statemachine_agent.format SET version = 2;
"""


@pytest.fixture
def second(where, tmp_path):
    """The same for format 2."""
    yield from sample(where, tmp_path, "store-v2.db", POSTGRES_1 + POSTGRES_2)


def test_a_store_of_format_2_is_migrated_by_its_first_write_and_then_refuses_that_release(
    second, where
):
    run, paid = Conversation(where, "ann").last_run(), []
    write_as_it_does = "INSERT INTO fields SELECT 'record', '{}', 'value', 2"
    second(write_as_it_does.format("before"))
    assert version(second, where) == 2
    ended = office(paid, Save(where), amounts=(500, 6)).run(run.allow("call_0@2"))
    assert (ended.state, paid, version(second, where)) == ("done", [6], 3)
    assert open_store(where).load(run.id) == ended
    assert open_store(where).swap_field("record", "before", "value", "new")
    with pytest.raises((sqlite3.Error, psycopg.Error), match="upgrade statemachine-agent"):
        second(write_as_it_does.format("after"))
