"""`show_reasoning=True` on each adapter."""

import pytest

from statemachine_agent import Agent, ReasoningDelta, TextDelta, TextDiscarded
from statemachine_agent.middleware import MaxTurns, Retry

from .. import loopback as wire
from .apis import CHAT, each_api, streamed_or_not

THOUGHT = "Six sevens."
SUMMARY = {"type": "reasoning", "summary": [{"type": "summary_text", "text": THOUGHT}]}
BODIES = {
    "chat": wire.completion("42", reasoning_content=THOUGHT),
    "anthropic": wire.message({"type": "thinking", "thinking": THOUGHT, "signature": "s"}, "42"),
    "responses": wire.response(SUMMARY, "42"),
}


def shown(api, server, **settings):
    model = api.model("m", server.url, **settings)
    events = list(Agent(model, middleware=[MaxTurns(1), Retry(backoff=0)]).stream("Go."))
    kinds = (ReasoningDelta, TextDelta, TextDiscarded)
    return [(type(e), getattr(e, "text", "")) for e in events if isinstance(e, kinds)]


@each_api
@streamed_or_not
@pytest.mark.parametrize("is_asked_for", [True, False])
def test_reasoning_comes_before_the_text_and_only_if_asked_for(api, server, stream, is_asked_for):
    first, *rest = api.events(BODIES[api.name])
    summary = [{"type": "response.reasoning_summary_text.delta", "delta": THOUGHT}]
    events = [first, *summary * (api.name == "responses"), *rest]
    server.stream(*events) if stream else server.send(BODIES[api.name])
    pieces = shown(api, server, stream=stream, show_reasoning=is_asked_for)
    assert "".join(text for _, text in pieces) == THOUGHT * is_asked_for + "42"
    assert "".join(text for kind, text in pieces if kind is TextDelta) == "42"


def test_the_reasoning_of_a_failed_attempt_is_taken_back(server):
    server.stream(wire.chunk(reasoning_content="Hm."))
    server.stream(*CHAT.events(wire.completion("42")))
    assert shown(CHAT, server, show_reasoning=True) == [
        (ReasoningDelta, "Hm."),
        (TextDiscarded, ""),
        (TextDelta, "42"),
    ]
