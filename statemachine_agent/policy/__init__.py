"""What an agent may do: rules and phases, which are enforced, drawn and proved."""

from .auditing import audit
from .conditions import APPROVED, USER, Condition, Fact, From, Holds, Phase, Require
from .phases import Phases
from .policy import Policy
from .proof import Proof, prove
from .rejudging import Finding

__all__ = [
    "APPROVED",
    "USER",
    "Condition",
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
