"""Responses recorded from real vendors, through the real SDKs. WIRE_RECORDINGS names the folder."""

import json
import os
from pathlib import Path

import httpx2
import pytest

from statemachine_agent import ModelError
from statemachine_agent.models.server_events import ServerEvents

from .apis import ANTHROPIC, CHAT, RESPONSES

FOLDER = Path(os.environ.get("WIRE_RECORDINGS") or Path(__file__).parents[3] / "shared/wire")
INDEX = FOLDER / "expected.json"
EXPECTED = json.loads(INDEX.read_bytes()) if INDEX.exists() else {}
APIS = {"anthropic": ANTHROPIC, "openai_chat": CHAT, "openai_responses": RESPONSES}
STOPS = {
    **dict.fromkeys(["length", "max_tokens", "max_output_tokens"], "length"),
    "content_filter": "refusal",
    "pause_turn": "continue",
}


@pytest.mark.skipif(not EXPECTED, reason="the recordings are not here; set WIRE_RECORDINGS")
@pytest.mark.parametrize("name", list(EXPECTED) or ["none"])
def test_a_recorded_response(server, name):
    expected, api, stream = EXPECTED[name], APIS[name.split("/")[0]], name.endswith(".sse")
    kind = "text/event-stream" if stream else "application/json"
    server.send((FOLDER / name).read_bytes(), expected["status"], content_type=kind)
    if "error" in expected:
        with pytest.raises(ModelError) as caught:
            api.ask(server, stream=stream)
        assert expected["error"] in str(caught.value)
        assert caught.value.retryable == (expected["status"] == 429)
        usage = caught.value.usage
    else:
        reply = api.ask(server, stream=stream)
        calls = [
            [call.id, call.name, call.arguments if isinstance(call.arguments, dict) else None]
            for call in reply.tool_calls
        ]
        assert calls == [[c["id"], c["name"], c["arguments"]] for c in expected["tool_calls"]]
        text = expected["text"].rpartition("</think>\n\n")[2]
        assert (reply.text, reply.refusal) == (text, expected.get("refusal", ""))
        stop = "refusal" if reply.refusal else STOPS.get(expected["raw_stop_reason"], "end")
        assert reply.stop == ("length" if None in [call[2] for call in calls] else stop)
        usage = reply.usage
    if expected["input_tokens"] is not None:
        total = expected.get("total_tokens", expected["input_tokens"] + expected["output_tokens"])
        assert (usage.input_tokens, usage.total_tokens) == (expected["input_tokens"], total)


@pytest.mark.skipif(not EXPECTED, reason="the recordings are not here; set WIRE_RECORDINGS")
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("name", [name for name in EXPECTED if name.endswith(".sse")] or ["none"])
def test_a_stream_has_the_same_events_whole_and_a_byte_at_a_time(name, line_end):
    data = line_end.join((FOLDER / name).read_bytes().splitlines()) + line_end
    response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=data)
    response.request = httpx2.Request("POST", "http://127.0.0.1")
    expected = [each.data.strip() for each in httpx2.EventSource(response) if each.data]
    for chunks in ([data], [data[place : place + 1] for place in range(len(data))]):
        events = ServerEvents()
        found = [data.strip().decode() for each in chunks for _, data in events.add(each) if data]
        assert found == expected != []
