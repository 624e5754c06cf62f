"""Runs one tool call in its own process, which is the only way to stop code that holds the GIL.

The child is a new interpreter, because a process with threads cannot fork safely. cloudpickle
carries the function, so closures and notebook cells work, and no `__main__` guard is needed.
"""

from __future__ import annotations

import asyncio
import base64
import json
import math
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from typing import Any

from ..concurrency.processes import process_group
from ..concurrency.threads import in_thread
from ..values.errors import OutcomeUnknown, ToolError
from ..values.image import Image
from .execution import Output, execute

_CHILD = f"""\
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from {__name__} import serve
serve()
"""


async def execute_isolated(call: Callable[[], Any], time_left: float) -> Output:
    """Run `call` in a child process, which is killed if this coroutine is cancelled."""
    import cloudpickle

    try:
        job = cloudpickle.dumps((call, time_left))
    except Exception as error:
        raise ToolError(f"The isolated tool cannot be sent to a process: {error}") from error
    command = [sys.executable, "-P", "-c", _CHILD, json.dumps(list(map(str, sys.path)))]
    with process_group(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        output, _ = (await in_thread(lambda: process.communicate(job))).unwrap()
    if not output:
        problem = f"The tool's process died with code {process.returncode}."
        raise OutcomeUnknown(problem, retryable=True)
    text, images, failure = json.loads(output)
    if failure:
        kind = OutcomeUnknown if failure["is_unknown"] else ToolError
        raise kind(text, retryable=failure["retryable"]) from RuntimeError(failure["traceback"])
    return Output(text, tuple(Image(base64.b64decode(each)) for each in images))


def serve() -> None:
    """The child process: read a call from stdin, run it, and write the result to stdout.

    What the tool prints is sent to stderr, so that it cannot corrupt the result.
    """
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    call, time_left = pickle.load(sys.stdin.buffer)
    if time_left < 10**6 and hasattr(signal, "alarm"):
        # The alarm ends this process after the deadline, even if the parent has been killed.
        signal.alarm(math.ceil(max(time_left, 0)) + 1)

    async def answer() -> tuple[str, list[str], dict[str, Any] | None]:
        try:
            output = await execute(call, is_async=False)
            return output.text, [each.base64 for each in output.images], None
        except ToolError as error:
            trace = "".join(traceback.format_exception(error.__cause__ or error))
            failure = {"retryable": error.retryable, "traceback": trace}
            return str(error), [], failure | {"is_unknown": isinstance(error, OutcomeUnknown)}

    json.dump(asyncio.run(answer()), results)
    for stream in (results, sys.stdout, sys.stderr):
        stream.flush()
    os._exit(0)  # A normal exit would wait for threads that the tool left running.
