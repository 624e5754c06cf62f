"""Test an agent without a real model, one transition at a time."""

from .arrange import run_in
from .assertions import assert_path, raise_rule_errors, raise_tool_errors
from .contract import check_contract
from .fake_clock import FakeClock
from .firing import fire, fire_alone
from .replaying.compare import Replay, replay
from .scripted import FunctionModel, ScriptedModel, call, reply

__all__ = [
    "FakeClock",
    "FunctionModel",
    "Replay",
    "ScriptedModel",
    "assert_path",
    "call",
    "check_contract",
    "fire",
    "fire_alone",
    "raise_rule_errors",
    "raise_tool_errors",
    "replay",
    "reply",
    "run_in",
]
