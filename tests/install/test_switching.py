"""The three programs of docs/switching.md, each with its real library, on a loopback model."""

import os
import re
import sys

import pytest

from ..loopback import message, message_events, use_block
from ..pages import ROOT, python_in
from .test_install import repository, run  # noqa: F401

pytestmark = pytest.mark.install
PAGE = ROOT / "docs/switching.md"


@pytest.fixture(scope="module")
def python(tmp_path_factory, repository):  # noqa: F811
    tools = tmp_path_factory.mktemp("switching") / "bin"
    run(sys.executable, "-m", "venv", tools.parent)
    others = "pydantic-ai-slim[anthropic]", "langchain[anthropic]"
    run(tools / "pip", "install", f"{repository}[anthropic]", *others)
    return tools / "python"


@pytest.mark.parametrize(
    "block",
    re.findall(r"(?ms)^```py\n(.*?)^```", PAGE.read_text()),
    ids=lambda block: block.split()[1],
)
def test_the_refund_runs_after_the_approval(python, server, block):
    replies = [message(use_block("refund", {"order_id": "A1"}), stop="tool_use"), message("Done.")]

    def respond(path, body):
        whole = replies.pop(0) | {"id": "msg_1", "role": "assistant", "model": body["model"]}
        events = list(message_events(whole))
        events[0]["message"] |= {key: whole[key] for key in ("id", "role", "model", "type")}
        server.stream(*events) if body.get("stream") else server.send(whole)
        return server.responses.pop()

    server.respond = respond
    program = f'MODEL = "anthropic:claude-sonnet-5-6"\n{python_in(PAGE)[0]}{block}print(answer)'
    env = {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": server.url.removesuffix("/v1")}
    said = run(python, "-c", program, env=os.environ | env | {"LANGSMITH_TRACING": "false"})
    assert (said.splitlines()[-1], "Refunded." in str(server.bodies[1])) == ("Done.", True)
