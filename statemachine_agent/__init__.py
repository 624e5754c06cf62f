"""Run a tool-using language model as an explicit state machine."""

from .checking import CheckResult, check
from .core.agent import Agent, RunOptions
from .core.concurrency.clock import Clock
from .core.functions.context import Context
from .core.functions.registry import ToolRegistry
from .core.functions.tool import Tool, tool
from .core.limits.bounds import Bound
from .core.limits.estimate import estimate_tokens
from .core.machine.custom import Machine
from .core.middleware import Middleware, Next, NextModel, NextTool, Step
from .core.values.call import Slot
from .core.values.errors import ContractError, Halt, OutcomeUnknown, ToolError, last_run
from .core.values.event import (
    CallAdmitted,
    CallDecided,
    Event,
    ModelCallEnded,
    ModelCallStarted,
    Observer,
    ReasoningDelta,
    Refused,
    RunEnded,
    TextDelta,
    TextDiscarded,
    ToolCallEnded,
    ToolCallStarted,
    ToolProgress,
    Transitioned,
    UserMessage,
    WouldRefuse,
)
from .core.values.image import Image
from .core.values.log import Log
from .core.values.message import Message, ToolCall
from .core.values.model import Model, ModelError, Reply, Request, ToolSchema, Usage, name_of
from .core.values.outline import Outline
from .core.values.path import Attempt, Exchange, Hop
from .core.values.questions import Question
from .core.values.run import CallAttempt, CallRecord, Gauge, Run
from .core.values.story import Decision, Story

__all__ = [
    "Agent",
    "Attempt",
    "Bound",
    "CallAdmitted",
    "CallAttempt",
    "CallDecided",
    "CallRecord",
    "CheckResult",
    "Clock",
    "Context",
    "ContractError",
    "Decision",
    "Event",
    "Exchange",
    "Gauge",
    "Halt",
    "Hop",
    "Image",
    "Log",
    "Machine",
    "Message",
    "Middleware",
    "Model",
    "ModelCallEnded",
    "ModelCallStarted",
    "ModelError",
    "Next",
    "NextModel",
    "NextTool",
    "Observer",
    "OutcomeUnknown",
    "Outline",
    "Question",
    "ReasoningDelta",
    "Refused",
    "Reply",
    "Request",
    "Run",
    "RunEnded",
    "RunOptions",
    "Slot",
    "Step",
    "Story",
    "TextDelta",
    "TextDiscarded",
    "Tool",
    "ToolCall",
    "ToolCallEnded",
    "ToolCallStarted",
    "ToolError",
    "ToolProgress",
    "ToolRegistry",
    "ToolSchema",
    "Transitioned",
    "Usage",
    "UserMessage",
    "WouldRefuse",
    "check",
    "estimate_tokens",
    "last_run",
    "name_of",
    "tool",
]
