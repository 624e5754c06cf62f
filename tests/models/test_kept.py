"""A request that is made from kept parts equals one that is made afresh."""

import copy
import gc
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from statemachine_agent import Message, Request, ToolCall, ToolSchema
from statemachine_agent.models import kept
from statemachine_agent.models.anthropic_request import Transcript
from statemachine_agent.models.chat_request import chat_body
from statemachine_agent.models.encoding import encoded
from statemachine_agent.models.responses_request import responses_body
from statemachine_agent.models.schemas import parameters_of, portable_schema
from statemachine_agent.models.servers import SERVERS, Server


def anthropic(request, vendor="v"):
    transcript = Transcript.of(request.system, request, vendor)
    return {"messages": transcript.messages, "prefix": transcript.fingerprint()}


FORMS = {
    "chat": lambda request: chat_body(request, "v", Server()),
    "mistral": lambda request: chat_body(request, "v", SERVERS["mistral"]),
    "responses": lambda request: responses_body(request, "v"),
    "anthropic": anthropic,
}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
SEARCH = {"type": "server_tool_use", "id": "s1"}, {"type": "search_result", "tool_use_id": "s1"}


def next_messages(dice, request):
    calls = [
        ToolCall(dice.choice(["a", "b", "a b", ""]), "f", {}) for _ in range(dice.randrange(3))
    ]
    own = {"layout": [{"fields": dice.choice([THOUGHT, THOUGHT, *SEARCH])}]}
    own |= {"prefix": anthropic(request)["prefix"]} | (
        {"paused": True} if dice.random() < 0.3 else {}
    )
    text = dice.choice(["", "Text. ", f"{dice.random()}"])
    yield Message("assistant", text, calls, vendor={"v": own} if dice.random() < 0.4 else None)
    yield from (each.result(text) for each in calls if dice.random() < 0.9)
    yield from [Message("user", text)] * dice.randrange(3)


def afresh(form, request):
    """One part, of messages that no earlier request has had."""
    wire = form(request.replace(messages=copy.deepcopy(list(request.messages))))
    return copy.deepcopy(wire)


def converse(seed, shared):
    dice = random.Random(seed)
    form = FORMS[dice.choice(list(FORMS))]
    for _ in range(40):
        request = dice.choice(shared[-3:])  # So histories fork, also across threads.
        messages, luck = [*request.messages, *next_messages(dice, request)], dice.random()
        if luck < 0.1:
            place = dice.randrange(len(messages))
            messages[place] = messages[place].replace(content="Edited.")
        elif luck < 0.2:
            messages = messages[dice.randrange(len(messages)) :]
        request = Request("Other." if luck > 0.9 else "", messages)
        wire, expected = form(request), afresh(form, request)
        assert wire == expected
        assert json.loads(encoded(wire)) == expected
        shared.append(request)


@pytest.mark.parametrize("seed", range(12))
def test_through_edits_windows_forks_and_threads(seed):
    shared = [Request(messages=[Message("user", "Go.")])]
    converse(seed, shared)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(converse, range(100 * seed, 100 * seed + 3), [shared] * 3))


@pytest.mark.parametrize("name", FORMS)
def test_a_history_in_parts_equals_one_in_one_piece(name, monkeypatch):
    converse(1, shared := [Request(messages=[Message("user", "Go.")])])
    in_parts = [FORMS[name](each) for each in shared]
    monkeypatch.setattr(kept, "_REPLIES_SEARCHED", 0)
    assert [FORMS[name](each) for each in shared] == in_parts


def test_what_is_kept_is_used_and_goes_with_its_run():
    gc.collect()
    before, messages = len(kept._kept), [Message(r, "Hi.") for r in ("user", "assistant") * 3]  # noqa: SLF001
    first, second = (FORMS["chat"](Request(messages=messages[:n]))["messages"] for n in (5, 6))
    assert first[0] is second[0]
    del messages
    assert len(kept._kept) == before  # noqa: SLF001


@pytest.mark.parametrize("name", FORMS)
def test_a_lone_surrogate_in_a_kept_message_is_replaced_in_every_request(name):
    messages = [Message(role, "a\ud800b") for role in ("user", "assistant") * 3]
    for length in (3, 5):
        assert encoded(FORMS[name](Request(messages=messages[:length]))).count(b"a?b") == length


def test_a_new_schema_is_never_taken_for_one_that_has_gone():
    for number in range(50):
        schema = {"properties": {f"p{number}": {}}}
        assert parameters_of(ToolSchema("f", "", schema)) == portable_schema(schema)
