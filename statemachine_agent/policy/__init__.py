"""What an agent may do: rules and phases, which are enforced, drawn and proved."""

from .auditing.findings import audit
from .auditing.rejudging import Finding
from .enforce.phases import Phases
from .enforce.policy import Policy
from .language.conditions import (
    APPROVED,
    USER,
    Approved,
    Condition,
    Confirmed,
    Fact,
    From,
    Holds,
    Phase,
    Require,
)
from .prover.proof import Proof, prove

__all__ = [
    "APPROVED",
    "USER",
    "Approved",
    "Condition",
    "Confirmed",
    "Fact",
    "Finding",
    "From",
    "Holds",
    "Phase",
    "Phases",
    "Policy",
    "Proof",
    "Require",
    "audit",
    "prove",
]
