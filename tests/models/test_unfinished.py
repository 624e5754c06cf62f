"""Only a finished answer is `done`, and a model's own markup is never part of it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from statemachine_agent import Agent, Reply, TextDelta
from statemachine_agent.middleware import Retry
from statemachine_agent.models.markup import Prose, unmarked

from ..cast import add, results
from ..loopback import completion, message
from .apis import ANTHROPIC, CHAT, each_api, streamed_or_not

SUM = json.dumps({"name": "add", "arguments": {"a": 1, "b": 2}})


@streamed_or_not
@pytest.mark.parametrize(
    ("finish", "outcome"),
    [
        *((each, "Whole.") for each in ("abort", "insufficient_system_resource", "network_error")),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "Whole."),
        *((each, "truncated") for each in ("repetition", "model_context_window_exceeded")),
        *((each, "refusal") for each in ("sensitive", "RECITATION", "ERROR_TOXIC")),
        *((each, "Half") for each in ("eos_token", "COMPLETE", "stop_sequence")),
    ],
)
@pytest.mark.parametrize("api", [CHAT, ANTHROPIC], ids=["chat", "anthropic"])
def test_what_a_finish_reason_means(server, api, stream, finish, outcome):
    first = completion("Half", finish=finish) if api is CHAT else message("Half", stop=finish)
    for body in (first, api.body("Whole.")):
        api.play(server, body, stream)
    run = Agent(api.model("m", server.url, stream=stream), middleware=[Retry(backoff=0)]).run("Go.")
    assert (run.answer or run.reason, run.usage.input_tokens) == (outcome, 10 * len(server.bodies))


PROSE = [
    ("<think>Hm.</think>\n\nFour.", "Four."),
    ("\n<think>a</think><think>b</think>Four.", "Four."),
    ("[THINK]Hm.[/THINK]Four.", "Four."),
    ("<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>4", "4"),
    ("<think>It never ends", ""),
    (f"<think>Maybe <tool_call>{SUM}</tool_call></think>No.", "No."),
    (f"Let me add.\n<tool_call>\n{SUM}\n</tool_call>", "Let me add."),
    (SUM, ""),
    (f"[\n  {SUM}]", ""),
    (SUM[:-1], ""),
]
UNTOUCHED = [
    "Models write <think> and then </think> around it.",
    "It ends with a closing tag (</think>), and then answers.",
    "Like this:\n\n    some text</think>\n\nSee?",
    "Qwen wraps each call in <tool_call> tags, as <function=main> at 0x1f does not.",
    "Close it with `</think>`.",
    f"For example:\n```\n<tool_call>{SUM}</tool_call>\n```\nLike that.",
    '{"name": "Ann", "arguments": {}}',
    "  a < b and c[0] <t",
]


@given(st.sampled_from([*PROSE, *((each, each) for each in UNTOUCHED)]), st.data())
def test_only_prose_is_streamed_however_the_chunks_fall(case, data):
    (whole, prose), sieve = case, Prose(has_tools=True)
    cuts = sorted(data.draw(st.sets(st.integers(1, len(whole) - 1))))
    pieces = [whole[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    shown = "".join(map(sieve.add, pieces))
    assert unmarked(Reply(whole), ["add"], "key").text == prose
    assert (shown + sieve.rest_of(prose)).rstrip() == prose


@each_api
@streamed_or_not
@pytest.mark.parametrize("text", ["<think>Hm.</think>Four.", "Hm.\n</think>\nFour."])
def test_reasoning_is_not_the_answer_and_stays_on_record(server, api, stream, text):
    api.play(server, api.body(text), stream)
    events = []
    run = Agent(api.model("m", server.url, stream=stream)).run("Go.", on_event=events.append)
    assert (run.answer, "Hm." in str(run.messages[-1].vendor)) == ("Four.", True)
    assert [each.text for each in events if isinstance(each, TextDelta)][-1] == "Four."


@each_api
@pytest.mark.parametrize(
    ("text", "ran"),
    [
        (f"<tool_call>{SUM}</tool_call>\n<tool_call>{SUM}</tool_call>", 2),
        (f"[TOOL_CALLS] [{SUM}]", 1),
        (f"<|python_tag|>{SUM.replace('arguments', 'parameters')}", 1),
        (f"<tool_call>{SUM[:-1]}</tool_call>", 0),
        (f"<tool_call>{SUM.replace('add', 'other')}</tool_call>", 0),
        ("<function=add><parameter=a>1</parameter></function>", 0),
    ],
)
def test_a_call_that_leaked_into_the_text_is_read_or_explained(server, api, text, ran):
    for body in (api.body(text), api.body("Three.")):
        api.play(server, body, stream=True)
    run = Agent(api.model("m", server.url), [add]).run("Go.")
    assert (run.answer, results(run)) == ("Three.", ["3"] * ran)
    assert ("could not be read" in json.dumps(server.bodies[1])) is (ran == 0)


def test_a_call_that_is_echoed_in_the_text_runs_once(server):
    server.send(CHAT.body(f"<tool_call>{SUM}</tool_call>", CHAT.call("add", {"a": 1, "b": 2})))
    server.send(CHAT.body("Three."))
    run = Agent(CHAT.model("m", server.url), [add]).run("Go.")
    assert (run.messages[1].content, results(run)) == ("", ["3"])


def test_a_tag_that_the_prompt_asks_for_stays(server):
    server.send(CHAT.body(text := "<reasoning>Why.</reasoning><label>a</label>"))
    assert Agent(CHAT.model("m", server.url), system="Use <reasoning>.").run("Go.").answer == text
