"""examples/observers.py with the real SDKs, which pin OpenTelemetry, and a server on loopback."""

import gzip
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ..pages import ROOT
from .test_install import repository, run  # noqa: F401

pytestmark = pytest.mark.install

PROGRAM = """
from examples.observers import *
from statemachine_agent import Agent
from statemachine_agent.testing import ScriptedModel
Agent(ScriptedModel(["Hi."]), middleware=[{}]).run("Hello.")
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory, repository):  # noqa: F811
    tools = tmp_path_factory.mktemp("observers") / "bin"
    run(sys.executable, "-m", "venv", tools.parent)
    run(tools / "pip", "install", repository, "langfuse", "sentry-sdk[opentelemetry-otlp]")
    return tools / "python"


@pytest.mark.parametrize(
    ("middleware", "path"),
    [
        ("to_langfuse('http://{}', 'pk', 'sk')", "/api/public/otel/v1/traces"),
        ("to_sentry('http://key@{}/1')", "/api/1/integration/otlp/v1/traces/"),
        ("to_phoenix('http://{}')", "/v1/traces"),
    ],
)
def test_the_spans_arrive(python, middleware, path):
    received = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            is_zipped = self.headers["content-encoding"] == "gzip"
            received[self.path] = gzip.decompress(body) if is_zipped else body
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        program = PROGRAM.format(middleware.format(f"127.0.0.1:{server.server_port}"))
        run(python, "-c", program, cwd=ROOT)
        server.shutdown()
    assert b"chat scripted" in received[path]
    assert b"gen_ai.usage.input_tokens" in received[path]
