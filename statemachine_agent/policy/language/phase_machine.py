"""The phases as a state machine, which `transitions` runs. Its triggers are successful calls."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace

import transitions

from .conditions import DONE, Phase
from .toolbox import Toolbox


def move_tool(phase_name: str) -> str:
    return f"go_to_{phase_name}"


class PhaseMachine:
    """It holds no run's state. Raises `ValueError` for a phase that names an unknown tool."""

    def __init__(self, phases: Sequence[Phase], toolbox: Toolbox) -> None:
        self.phases, self.first = {each.name: each for each in phases}, phases[0].name
        self.tools: dict[str, tuple[str, ...]] = {}
        """Each phase's own tools."""
        self.moves: dict[str, dict[str, str]] = {}
        """For each phase, where each tool leads."""
        self._machine = transitions.Machine(
            model=None, states=list(self.phases), initial=self.first, auto_transitions=False
        )
        for phase in phases:
            try:
                self.tools[phase.name] = toolbox.names(each for each in phase.tools if each != DONE)
                moves = {
                    name: to for ref, to in phase.on.items() for name in toolbox.tool_names([ref])
                }
            except ValueError as error:
                raise ValueError(f"phase {phase.name!r}: {error}") from None
            self.moves[phase.name] = moves | {move_tool(each): each for each in phase.to}
            for tool, dest in self.moves[phase.name].items():
                self._machine.add_transition(f"after {tool}", phase.name, dest)
        self.movers = {tool for moves in self.moves.values() for tool in moves}
        """The tools that lead anywhere."""
        self._offered = {name: {*self.tools[name], *self.moves[name], DONE} for name in self.phases}

    def offers(self, phase: str, tool: str) -> bool:
        return tool in self._offered[phase]

    def after(self, phase: str, tool: str) -> str | None:
        """The phase that a successful call leads to; or None, if it makes no move."""
        if tool not in self.moves[phase]:
            return None
        position = SimpleNamespace(state=phase)
        self._machine.events[f"after {tool}"].trigger(position)
        return str(position.state)

    def tools_leading_to(self, phase: str) -> list[str]:
        every = (pair for moves in self.moves.values() for pair in moves.items())
        return list(dict.fromkeys(tool for tool, dest in every if dest == phase))
