import threading
from datetime import UTC, datetime

import psycopg
import pytest

from statemachine_agent import Agent
from statemachine_agent.cli import main
from statemachine_agent.middleware import Timeout
from statemachine_agent.stores import Conversation, PostgresStore, Quota, RunBusy, Save, StoreError
from statemachine_agent.testing import call

from .. import servers
from ..cast import agent, eventually, python
from ..loopback import free_port
from ..trees import boss, clerk, saying

pytestmark = pytest.mark.servers


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(statement)


def drop_connections(url):
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    execute(url, f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE {others}")


def test_a_newer_format_and_a_database_with_no_store_are_named(new_database):
    url = new_database()
    with pytest.raises(StoreError, match="there is no store in postgresql://agent@127"):
        PostgresStore(url, create=False)
    PostgresStore(url).close()
    execute(url, "UPDATE statemachine_agent.format SET version = 4")
    with pytest.raises(StoreError, match="has format version 4"):
        PostgresStore(url)


def test_a_server_that_is_down_is_one_line_with_no_password(capsys):
    url = f"postgresql://agent:a-secret-word@127.0.0.1:{free_port()}/db"
    code, err = main(["runs", "--store", url]), capsys.readouterr().err
    assert (code, err.count("\n"), "cannot be used" in err, "secret" in err) == (1, 1, True, False)


def test_a_run_whose_claim_was_lost_with_its_connection_writes_and_runs_nothing_more(new_database):
    save, ran = Save(url := new_database()), []

    def cut() -> None:
        ran.append(1)
        drop_connections(url)

    saving = agent(call("cut"), call("cut"), tools=[cut], middleware=[save])
    run = saving.start("Go.")
    with pytest.raises(StoreError):
        saving.run(run)
    (slot,) = save.store.load(run.id).batch
    assert (ran, slot.started, slot.result) == ([1], True, None)


def test_a_read_only_database_stops_the_run_before_the_model_is_called(new_database):
    PostgresStore(url := new_database()).close()
    execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = on")
    with pytest.raises(StoreError, match="read-only"):
        agent(middleware=[Save(url)]).run("Go.")


def test_a_process_that_has_lost_its_claim_writes_no_record_of_a_sub_agent(new_database):
    save, at_the_loss = Save(url := new_database()), []

    def rows():
        with psycopg.connect(url) as db:
            tables = (f"SELECT * FROM statemachine_agent.{each}" for each in ("fields", "entries"))
            return [set(db.execute(each)) for each in tables]

    def cut() -> None:
        drop_connections(url)
        save.store.runs()  # Another request of this process has connected again.
        at_the_loss.extend(rows())

    top = boss(save, clerk=Agent(saying(call("cut")), [cut]))
    run = top.start("Go.")
    with pytest.raises(StoreError):
        top.run(run)
    assert rows() == at_the_loss
    assert top.run(save.store.load(run.id)).state == "done"


def test_a_pooler_in_transaction_mode_is_refused_with_the_address_to_use(new_database):
    PostgresStore(url := new_database()).close()
    advice = f"transaction mode.*postgresql://127.0.0.1:5432/{url.rpartition('/')[2]}"
    with servers.pgbouncer(url, "transaction") as pooled, pytest.raises(StoreError, match=advice):
        PostgresStore(pooled)


def test_behind_a_pooler_in_session_mode_only_one_process_holds_a_claim(new_database):
    taking = """
        import sys
        from statemachine_agent.stores import PostgresStore
        with PostgresStore(sys.argv[1]).claim("run"):
            print("taken")
    """
    with servers.pgbouncer(new_database(), "session") as pooled:
        store = PostgresStore(pooled)
        assert Conversation(store, "ann").run(agent("Hello."), "Hi.").answer == "Hello."
        with store.claim("run"):
            assert RunBusy.__name__ in python(taking, pooled).stderr
        assert python(taking, pooled).stdout == "taken\n"
        store.close()


def test_two_names_for_one_database_are_one_quota(new_database):
    url, paid = new_database(), []
    inner = Quota(url.replace("127.0.0.1", "localhost"), tokens=3000)
    top = boss(Timeout(60), Quota(url, tokens=3000), clerk=clerk(paid, 5, middleware=[inner]))
    run = top.run("Go.")
    assert (run.state, paid, inner.left()) == ("done", [5], 3000 - run.usage.total_tokens)


@pytest.mark.parametrize("state", ["done", "halted"])
def test_a_conversation_is_deleted_although_it_has_more_runs_than_there_are_locks(state):
    few_locks = ["-c", "max_locks_per_transaction=10", "-c", "max_connections=10"]
    with servers.postgres(*few_locks) as new_database:
        store, stop = PostgresStore(url := new_database()), threading.Event()
        if state == "halted":
            stop.set()
        first = Conversation(store, "ann").run(agent("Hello."), "Hi.", stop=stop)
        eventually(lambda: store.runs(state=state))
        execute(
            url,
            "INSERT INTO statemachine_agent.fields SELECT 'copy' || n, name, value, format "
            "FROM statemachine_agent.fields, generate_series(1, 4000) n "
            f"WHERE record = '{first.id}'",
        )
        assert (len(store.delete_before(datetime.now(UTC))), store.runs()) == (4001, [])
        store.close()
