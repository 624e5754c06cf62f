"""SmolLM2-360M-Instruct under llama.cpp and under Ollama, on loopback. `make e2e` sets them up."""

import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from ..loopback import free_port

HERE = Path(__file__).parent
SET_UP = HERE.parents[1] / ".e2e"


class Llama:
    def __init__(self, port):
        self.root = f"http://127.0.0.1:{port}"
        self.url = f"{self.root}/v1"

    def get(self, path):
        with build_opener(ProxyHandler({})).open(self.root + path, timeout=30) as response:
            return response.read().decode()

    def counts(self):
        """The server's own totals: input tokens that it computed, and output tokens."""
        lines = (line.split() for line in self.get("/metrics").splitlines() if line[:1] != "#")
        metrics = {name.removeprefix("llamacpp:"): value for name, value in lines}
        return int(metrics["prompt_tokens_total"]), int(metrics["tokens_predicted_total"])


@pytest.fixture(scope="session")
def llama():
    server = Llama(port := free_port())
    # Without the prompt cache, the server's counters see every input token.
    flags = f"--alias smol --host 127.0.0.1 --port {port} -c 2048 -np 1 --temp 0 --jinja --offline"
    flags += " --no-ui --cache-ram 0 --no-cache-prompt --metrics"
    command = [SET_UP / "llama/bin/llama-server", "-m", SET_UP / "smol.gguf", *flags.split()]
    command += ["--chat-template-file", HERE / "tools.jinja"]
    with (
        (SET_UP / "server.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            for _ in range(600):
                assert process.poll() is None, f"the server ended; see {log.name}"
                with suppress(OSError):
                    if json.loads(server.get("/health"))["status"] == "ok":
                        break
                time.sleep(0.2)
            yield server
        finally:
            process.kill()


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    """The same model under Ollama, as `smol`, with a context of 1,024 tokens. It gives the URL."""
    home, server = tmp_path_factory.mktemp("ollama"), Llama(free_port())
    settings = {"HOME": str(home), "OLLAMA_HOST": server.root, "OLLAMA_NO_CLOUD": "1"}
    program, template = SET_UP / "ollama/bin/ollama", (HERE / "tools.gotmpl").read_text()
    parameters = ["temperature 0", "num_ctx 1024", "num_thread 1"]
    lines = [f"FROM {SET_UP / 'smol.gguf'}", *(f"PARAMETER {each}" for each in parameters)]
    (home / "Modelfile").write_text("\n".join([*lines, f'TEMPLATE """{template}"""']))
    with (
        (SET_UP / "ollama.log").open("w") as log,
        subprocess.Popen([program, "serve"], env=settings, stdout=log, stderr=log) as process,
    ):
        try:
            for _ in range(600):
                with suppress(OSError):
                    server.get("/api/version")
                    break
                time.sleep(0.1)
            subprocess.run(
                [program, "create", "smol"], env=settings, cwd=home, stderr=log, check=True
            )
            yield server.url
        finally:
            process.terminate()
