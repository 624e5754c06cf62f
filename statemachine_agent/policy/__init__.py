"""What an agent may do: rules and phases, which are enforced, drawn and proved."""

from .auditing.findings import audit
from .auditing.rejudging import Finding
from .enforce.phases import Phases
from .enforce.policy import Policy
from .language.amounts import Arg, Field, Total
from .language.conditions import (
    APPROVED,
    EVERY_TOOL,
    USER,
    Approved,
    Condition,
    Confirmed,
    Fact,
    From,
    Holds,
    Phase,
    Require,
    Some,
)
from .prover.proof import Proof, prove

__all__ = [
    "APPROVED",
    "EVERY_TOOL",
    "USER",
    "Approved",
    "Arg",
    "Condition",
    "Confirmed",
    "Fact",
    "Field",
    "Finding",
    "From",
    "Holds",
    "Phase",
    "Phases",
    "Policy",
    "Proof",
    "Require",
    "Some",
    "Total",
    "audit",
    "prove",
]
