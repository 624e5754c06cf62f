"""Stores across forks, restarts, exits and other systems."""

import os
import shutil
import sqlite3

import psycopg
import pytest

from statemachine_agent import Agent
from statemachine_agent.stores import Conversation, PostgresStore, Save, SQLiteStore, StoreError

from ..cast import agent, eventually, python
from .test_postgres import execute
from .test_store import ECHO

PRELUDE = """
    import asyncio, os, sys, time
    from statemachine_agent import Agent
    from statemachine_agent.middleware import Timeout
    from statemachine_agent.stores import Conversation, RunBusy, Save
    from statemachine_agent.testing import FunctionModel
    echo = Agent(FunctionModel(lambda request: request.messages[-1].content))
"""


def program(code, *arguments, before=""):
    ended = python(before + PRELUDE + code, *arguments)
    assert [line for line in ended.stderr.splitlines() if "fork()" not in line] == []
    return ended.stdout.split()


def test_a_store_that_was_used_before_a_fork_serves_each_child_its_own_runs(where):
    code = """
    store = Save(sys.argv[1]).store
    Conversation(store, "parent").run(echo, "parent")
    children = []
    for name in "abcd":
        if not (pid := os.fork()):
            for _ in range(15):
                run = Conversation(store, name).run(echo, name)
                assert {m.content for m in store.load(run.id).messages} == {name}
            sys.exit()
        children.append(pid)
    print(*(os.waitpid(pid, 0)[1] for pid in children))
    print(len(Conversation(store, "parent").run(echo, "parent").messages), len(store.runs()))
    """
    assert program(code, where) == ["0"] * 4 + ["4", "62"]


def test_a_child_neither_ends_its_parent_s_claim_nor_keeps_it_alive(store, where):
    code = """
    store = Save(sys.argv[1]).store
    with store.claim("run"):
        if not (pid := os.fork()):
            sys.exit()
        os.waitpid(pid, 0)
        if not (pid := os.fork()):
            try:
                with store.claim("run"):
                    print("free", flush=True)
            except RunBusy:
                print("busy", flush=True)
            os.kill(os.getppid(), 9)
            for _ in range(3000):
                try:
                    with store.claim("run"):
                        print("free", flush=True)
                        os._exit(0)
                except RunBusy:
                    time.sleep(0.01)
            os._exit(0)
        time.sleep(60)
    """
    assert program(code, where) == ["busy", "free"]


def test_a_conversation_for_each_request_keeps_few_descriptors_open(where):
    before = len(os.listdir("/dev/fd"))
    kept = [Conversation(where, f"user{n}") for n in range(150)]
    assert {each.run(Agent(ECHO), "Hi.").state for each in kept[::5]} == {"done"}
    assert len(os.listdir("/dev/fd")) - before < 20
    kept[0].store.close()


def test_many_claims_take_one_descriptor_and_leave_no_file(tmp_path):
    store, before = SQLiteStore(tmp_path / "runs.db"), len(os.listdir("/dev/fd"))
    claims = [store.claim(str(number)) for number in range(300)]
    for claim in claims:
        claim.__enter__()
    assert len(os.listdir("/dev/fd")) - before < 3
    for claim in claims:
        claim.__exit__(None, None, None)
    store.close()
    assert sorted(os.listdir(tmp_path)) == ["runs.db", "runs.db-lock"]


def test_a_new_store_does_not_share_the_connection_to_a_file_that_was_replaced(tmp_path):
    first = Save(tmp_path / "data/runs.db")
    agent("Ok.", middleware=[first]).run("Go.")
    shutil.rmtree(tmp_path / "data")
    assert SQLiteStore(tmp_path / "data/runs.db").runs() == []


@pytest.mark.parametrize(
    "start",
    [
        "run = slow.run('Go.')",
        "run = asyncio.run(slow.arun('Go.'))",
        "run = asyncio.new_event_loop().run_until_complete(slow.arun('Go.'))",
    ],
)
def test_a_halt_is_saved_before_the_process_exits_however_slow_the_store(store, where, start):
    code = f"""
    save = Save(sys.argv[1])
    write = save.store.write
    save.store.write = lambda *given: time.sleep(0.15) or write(*given)
    save.store.try_write = lambda *_: False
    slow = Agent(FunctionModel(lambda _: asyncio.sleep(60)), middleware=[Timeout(0.25), save])
    {start}
    print(run.id)
    """
    (run_id,) = python(PRELUDE + code, where).stdout.split()
    assert store.load(run_id).reason == "timeout"


MACOS = """
    import errno, fcntl
    real = fcntl.fcntl
    def with_another_struct(file, command, *rest):
        if command == fcntl.F_OFD_SETLK:
            raise OSError(errno.EINVAL, "Invalid argument")
        return real(file, command, *rest)
    fcntl.fcntl = with_another_struct
"""


def test_a_store_works_where_linux_s_lock_struct_does_not(tmp_path):
    code = """
    talk = Conversation(sys.argv[1], "ann")
    print(talk.run(echo, "Hi.").answer)
    with talk.store.claim("x"):
        try:
            talk.store.claim("x").__enter__()
        except RunBusy:
            print("busy")
    """
    assert program(code, tmp_path / "runs.db", before=MACOS) == ["Hi.", "busy"]


def test_a_sqlite_that_is_too_old_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.7.17")
    with pytest.raises(StoreError, match=r"needs SQLite 3\.16 or later, and this is 3\.7\.17"):
        SQLiteStore(tmp_path / "runs.db")


def test_no_query_uses_the_name_that_sqlite_before_3_33_lacks(tmp_path, monkeypatch):
    connect, statements = sqlite3.connect, []

    def traced(*arguments, **options):
        (db := connect(*arguments, **options)).set_trace_callback(statements.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    Conversation(tmp_path / "runs.db", "ann").run(Agent(ECHO), "Hi.")
    assert ("sqlite_master" in str(statements), "sqlite_schema" in str(statements)) == (True, False)


def test_a_libpq_string_is_not_taken_for_a_file_s_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match="or a postgresql:// URL"):
        Save("host=db password=secret")
    assert os.listdir() == []


def talk(store):
    return [Conversation(store, f"user{n}").run(Agent(ECHO), "\u00e9\u4e2d").id for n in range(8)]


@pytest.mark.servers
@pytest.mark.parametrize("restarts", [False, True])
def test_postgres_is_reconnected_to_where_no_claim_was_held(new_database, restarts):
    talk(store := PostgresStore(url := new_database()))
    if restarts:
        new_database.restart()
    else:
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        execute(url, f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE {others}")
    assert [store.load(each).answer for each in talk(store)] == ["3 messages"] * 8


@pytest.mark.servers
def test_a_database_in_sql_ascii_works(new_database):
    url = new_database()
    execute(url, "CREATE DATABASE plain ENCODING 'SQL_ASCII' TEMPLATE template0")
    store = PostgresStore(f"{url.rpartition('/')[0]}/plain")
    assert (store.load(talk(store)[0]).goal, len(store.runs())) == ("\u00e9\u4e2d", 8)


@pytest.mark.servers
def test_a_role_that_owns_only_its_schema_works(new_database):
    url = new_database()
    execute(url, "CREATE ROLE humble LOGIN; CREATE SCHEMA statemachine_agent AUTHORIZATION humble")
    store = PostgresStore(url.replace("//agent:", "//humble:"))
    assert store.load(talk(store)[0]).state == "done"


@pytest.mark.servers
def test_connections_close_when_the_last_store_is_dropped(new_database):
    def others():
        with psycopg.connect(url) as db:
            query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
            return db.execute(query).fetchone()[0]

    stores = [PostgresStore(url := new_database())]
    stores += [PostgresStore(url) for _ in range(20)]
    assert others() == 1
    stores.clear()
    eventually(lambda: others() == 0)
