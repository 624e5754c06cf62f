import psycopg
import pytest

from statemachine_agent.cli import main
from statemachine_agent.stores import PostgresStore, Save, StoreError
from statemachine_agent.testing import call

from ..cast import agent
from ..loopback import free_port

pytestmark = pytest.mark.servers


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(statement)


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
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        execute(url, f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE {others}")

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
