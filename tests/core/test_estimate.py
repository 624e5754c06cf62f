import pytest

from statemachine_agent import Message, Request, estimate_tokens
from statemachine_agent.core.limits.estimate import forecast
from statemachine_agent.core.limits.meter import Written
from statemachine_agent.core.values.log import Log
from statemachine_agent.core.values.run import Gauge


@pytest.mark.parametrize(
    "text", ["1234567890" * 50, "\u4e2d\u6587" * 99, "{}[]();" * 50, "a b c d " * 50]
)
def test_text_that_tokenizes_badly_is_taken_at_a_token_a_piece(text):
    assert estimate_tokens(Message("user", text)) >= len(text.replace(" ", "").encode())


def after_a_call_of(input_tokens, output_tokens, history):
    first = forecast(Request(messages=history[:1]), history, Gauge())
    return Gauge(first.messages, first.preamble, first.estimate, input_tokens, output_tokens)


HISTORY = Log([Message("user", "1" * 5000), Message("assistant", "Hm."), Message("user", "More.")])


def test_a_forecast_is_the_last_real_count_plus_what_is_new():
    size = forecast(Request(messages=HISTORY), HISTORY, after_a_call_of(100, 300, HISTORY))
    assert size.input_tokens == 100 + 300 + estimate_tokens(HISTORY[2])


def test_an_edited_request_does_not_borrow_a_count_that_was_for_other_text():
    last = after_a_call_of(100, 1, HISTORY)
    edited = Request(messages=[Message("user", "2" * 5000), *HISTORY[1:]])
    assert forecast(edited, HISTORY, last).input_tokens > 5000
    assert forecast(Request("3" * 900, HISTORY), HISTORY, last).input_tokens > 1000


def test_a_hidden_overhead_that_the_estimate_missed_is_remembered():
    last = after_a_call_of(9000, 1, HISTORY)
    assert forecast(Request(messages=HISTORY[2:]), HISTORY, last).input_tokens > 3900


@pytest.mark.parametrize("text", ["one two\n", "\u4e2d\u6587", "caf\u00e9s ", "x"], ids=ascii)
def test_a_huge_piece_of_a_stream_counts_as_its_parts_would(text):
    whole, parts = Written(), Written()
    whole.add(text * 200_000)
    for _ in range(200):
        parts.add(text * 1000)
    assert 0 <= parts.least_tokens - whole.least_tokens <= 1
