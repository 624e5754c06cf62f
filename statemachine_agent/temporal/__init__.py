"""Run agents on many machines, with Temporal and a shared store (extra `temporal`)."""

from statemachine_agent.extras import import_extra

import_extra("temporalio", "temporal")

from .client import AgentClient  # noqa: E402
from .server import RemoteError  # noqa: E402
from .worker import serve  # noqa: E402

__all__ = ["AgentClient", "RemoteError", "serve"]
