"""What a server's reason for ending a reply means. Servers keep adding reasons of their own."""

from __future__ import annotations

import re

from statemachine_agent.core.values.model import ModelError, Stop

_CUT_OFF = re.compile("length|max_|limit|context|repetit|loop")
_FAILED = re.compile(
    "abort|error|insufficient|cancel|timeout|deadline|fail|interrupt|malformed|unexpected|"
    "overload|kill|preempt|incomplete|^other$|^(un)?load$"
)
_REFUSED = re.compile(
    "filter|safety|sensitive|recitation|refus|blocklist|blocked|prohibit|guardrail|spii|toxic|"
    "policy|moderation"
)


def stop_for(reason: str) -> Stop:
    """The `Stop` for a server's reason. Raises a retryable `ModelError` for one like "aborted"."""
    word = reason.lower()
    if _CUT_OFF.search(word):
        return "length"
    if _FAILED.search(word) and "toxic" not in word:
        raise ModelError(f"the reply is unusable: it stopped with {reason}", retryable=True)
    return "refusal" if _REFUSED.search(word) else "end"
