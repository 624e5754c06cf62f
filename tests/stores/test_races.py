"""Two messages at once, and writes that would lose some of a transcript."""

import asyncio
import gc
import time

import pytest

from statemachine_agent import Agent, Message, Run
from statemachine_agent.middleware import MaxTurns, Timeout
from statemachine_agent.stores import Conversation, RunBusy, Save, StoreError
from statemachine_agent.testing import FunctionModel, call

from ..cast import ADD, agent, hang, python
from .own_store import FiveMethods
from .test_store import ECHO, replace_write

SECOND_MESSAGE = """
    import sys
    from statemachine_agent import Agent
    from statemachine_agent.stores import Conversation, RunBusy
    from statemachine_agent.testing import ScriptedModel
    try:
        Conversation(sys.argv[1], "ann").run(Agent(ScriptedModel(["Twice."])), "Again.")
    except RunBusy:
        print("busy")
"""


def test_a_second_message_is_refused_at_every_moment_of_the_first(store):
    refused = []

    def interfere(event):
        for send in (Conversation(store, "ann").run, Conversation(store, "ann").start):
            with pytest.raises(RunBusy, match=r"conversation 'ann' in .* is being advanced"):
                send(Agent(ECHO), "Again.")
        refused.append(type(event).__name__)

    run = Conversation(store, "ann").run(agent(ADD, "42"), "Add.", on_event=interfere)
    assert {"UserMessage", "ModelCallStarted", "ToolCallEnded", "RunEnded"} <= set(refused)
    assert (len(store.runs()), Conversation(store, "ann").last_run()) == (1, run)


def test_a_second_message_is_refused_in_another_process(store, where):
    model = FunctionModel(lambda _: python(SECOND_MESSAGE, where).stdout)
    assert Conversation(store, "ann").run(Agent(model), "Once.").answer == "busy\n"


def test_of_many_messages_at_once_the_history_has_each_that_ran(store):
    ran = []

    async def respond(request):
        ran.append(request.messages[-1].content)
        await asyncio.sleep(0.02)
        return "Ok."

    async def send(number):
        await asyncio.sleep(number * 0.004)
        return await Conversation(store, "ann").arun(Agent(FunctionModel(respond)), f"m{number}")

    async def all_of_them():
        return await asyncio.gather(*map(send, range(40)), return_exceptions=True)

    assert {type(each) for each in asyncio.run(all_of_them())} == {Run, RunBusy}
    assert [m.content for m in Conversation(store, "ann").last_run().messages[::2]] == ran


def test_a_started_run_is_not_taken_over_while_it_is_being_advanced(store, monkeypatch):
    monkeypatch.setattr("statemachine_agent.stores.next_run._STARTING_SECONDS", 0)
    talk = Conversation(store, "ann")

    def respond(request):
        with pytest.raises(RunBusy, match="is being advanced elsewhere"):
            talk.run(Agent(ECHO), "Again.")
        return "Once."

    saving = Agent(FunctionModel(respond), middleware=[Save(store)])
    assert saving.run(talk.start(saving, "Go.")).answer == "Once."


def test_the_message_after_a_timeout_waits_for_a_slow_last_save(store, monkeypatch):
    write, talk = store.write, Conversation(store, "ann")
    replace_write(monkeypatch, store, lambda *given: time.sleep(0.15) or write(*given))
    first = talk.run(agent(call("hang"), tools=[hang], middleware=[Timeout(0.4)]), "One.")
    assert (first.reason, talk.run(Agent(ECHO), "Two.").state) == ("timeout", "done")
    assert store.load(first.id).reason == "timeout"


def test_a_cancelled_message_leaves_the_conversation_free(store):
    async def cancelled_then_sent(delay):
        talk = Conversation(store, "ann")
        stuck = asyncio.create_task(talk.arun(Agent(FunctionModel(lambda _: hang())), "One."))
        await asyncio.sleep(delay)
        stuck.cancel()
        await asyncio.wait([stuck])
        return (await talk.arun(Agent(ECHO), "Two.")).state

    assert {asyncio.run(cancelled_then_sent(delay)) for delay in (0, 0.001, 0.003, 0.1)} == {"done"}


def test_a_message_costs_the_same_number_of_queries_however_long_the_conversation():
    store, queries, counts = FiveMethods(), [], []
    for name in ("fields", "entries", "find"):
        read = getattr(store, name)
        setattr(store, name, lambda *given, read=read: queries.append(given) or read(*given))
    for number in range(30):
        queries.clear()
        run = Conversation(store, "ann").run(Agent(ECHO), f"Message {number}.")
        counts.append(len(queries))
    assert (run.answer, counts[-1]) == ("59 messages", counts[3])
    assert len(store.load(store.runs()[-3]["id"]).messages) == 6


@pytest.mark.parametrize("in_a_conversation", [False, True])
@pytest.mark.parametrize("is_remembered", [False, True])
@pytest.mark.parametrize(
    ("spoil", "index"),
    [
        (lambda messages: messages[:1], 1),
        (lambda messages: [Message("user", "Other."), *messages[1:]], 0),
        (lambda messages: [*messages[:-1], Message("assistant", "Other."), *messages[:1]], 3),
    ],
    ids=["shortened", "changed", "changed and longer"],
)
def test_a_saved_transcript_cannot_be_shortened_or_changed(
    store, spoil, index, is_remembered, in_a_conversation
):
    saving = Agent(ECHO, middleware=[Save(store)])
    if in_a_conversation:
        run = [Conversation(store, "ann").run(saving, text) for text in ("One.", "Two.")][-1]
    else:
        run = saving.run("Two.", Agent(ECHO).run("One.").messages)
    whole = run.to_json()
    spoiled = Run.from_json(whole).replace(messages=spoil(run.messages), state="assemble")
    if not is_remembered:
        del run
        gc.collect()
    with pytest.raises(StoreError, match=f"would lose or change message {index} of its transcript"):
        saving.run(spoiled)
    assert store.load(spoiled.id) == Run.from_json(whole)


def test_a_store_with_five_methods_still_saves_and_says_what_deleting_needs():
    store = FiveMethods()
    run = agent(ADD, "42", middleware=[Save(store)]).run("Go.")
    with pytest.raises(StoreError, match="lacks the method delete_records"):
        store.delete(run.id)
    assert store.load(run.id) == run


def test_a_message_is_refused_at_once_while_a_run_that_halted_here_goes_on(store, monkeypatch):
    monkeypatch.setattr("statemachine_agent.stores.next_run.EXIT_PATIENCE", None)
    halted = Conversation(store, "ann").run(agent(ADD, middleware=[MaxTurns(1)]), "Add.")
    with store.claim(halted.id), pytest.raises(RunBusy):
        Conversation(store, "ann").run(Agent(ECHO), "Again.")
