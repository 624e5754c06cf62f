"""The built-in middleware. They use the same hooks as yours, so each is also an example."""

from .context.history_window import HistoryWindow
from .context.inbox import Inbox
from .context.redact import Redact
from .context.select_tools import SelectTools
from .context.summarize import Summarize
from .context.system_prompt import SystemPrompt
from .context.tool_output_limit import ToolOutputLimit
from .decorators import wrap, wrap_model, wrap_tool
from .gates.approval import Approval
from .gates.done_tool import DoneTool
from .gates.guard import Guard
from .limits.cost_budget import CostBudget
from .limits.max_turns import MaxTurns
from .limits.rate_limit import RateLimit
from .limits.stop_repeating import StopRepeating
from .limits.timeout import Timeout
from .limits.token_budget import TokenBudget
from .limits.tool_call_limit import ToolCallLimit
from .observing.diagram import Diagram
from .observing.event_log import EventLog
from .observing.tracing import Tracing
from .recovery.fallback import Fallback
from .recovery.lenient import Lenient
from .recovery.retry import Retry
from .recovery.tool_retry import ToolRetry
from .stack import Stack

__all__ = [
    "Approval",
    "CostBudget",
    "Diagram",
    "DoneTool",
    "EventLog",
    "Fallback",
    "Guard",
    "HistoryWindow",
    "Inbox",
    "Lenient",
    "MaxTurns",
    "RateLimit",
    "Redact",
    "Retry",
    "SelectTools",
    "Stack",
    "StopRepeating",
    "Summarize",
    "SystemPrompt",
    "Timeout",
    "TokenBudget",
    "ToolCallLimit",
    "ToolOutputLimit",
    "ToolRetry",
    "Tracing",
    "wrap",
    "wrap_model",
    "wrap_tool",
]
