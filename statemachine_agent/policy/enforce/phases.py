"""The middleware that gives each stage of the work its own tools, prompt and model."""

from __future__ import annotations

from functools import partial
from typing import Any

from statemachine_agent import Next, Run, Step, Tool, name_of
from statemachine_agent.core.engine.scope import scope_of
from statemachine_agent.core.machine.program import Program
from statemachine_agent.core.settings import choices
from statemachine_agent.core.values.outline import PhaseOutline, RulesOutline

from ..language.conditions import Phase
from ..language.phase_machine import PhaseMachine, move_tool
from ..language.rulebook import Rulebook
from ..language.toolbox import Toolbox
from .judge import Enforcing, RuleJudge
from .knowledge import Knowledge


class Phases(Enforcing):
    """Keeps a run in one phase at a time, and offers the model only that phase's tools.

    A run starts in the first phase, and a conversation goes on in the phase where it was. Phases
    govern only their own agent's tools, and not those of its sub-agents.

    Args:
        *phases: Each is a `Phase`.

    Raises:
        TypeError, ValueError: Two phases have one name, or a move leads to no phase; or, as the
            agent is built, a phase names an unknown tool.
    """

    on = frozenset({"call_model"})

    def __init__(self, *phases: Phase) -> None:
        super().__init__()
        if not phases or not all(isinstance(each, Phase) for each in phases):
            raise TypeError("Phases takes one or more of Phase(...), as in Phases(explore, edit)")
        names = [each.name for each in phases]
        for phase in phases:
            if names.count(phase.name) > 1:
                raise ValueError(f"two phases are named {phase.name!r}")
            for dest in (*phase.to, *phase.on.values()):
                if dest not in names:
                    problem = f"no phase is named {dest!r}; {choices(dest, names)}"
                    raise ValueError(f"phase {phase.name!r}: {problem}")
        self._phases = phases
        self._book_by_moves: dict[str, Rulebook] = {}
        self.tools = [_move_to(each) for each in phases if any(each.name in p.to for p in phases)]
        self.models = [each.model for each in phases if each.model is not None]
        self.label = f"Phases {', '.join(names)}"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_book_by_moves": {}}

    def current(self, run: Run) -> str:
        """Find the phase that a run is in.

        Args:
            run: A run of an agent that has these phases.

        Returns:
            The phase's name.
        """
        # Agents may give one function different names. The run's outline has those of its own.
        outlines = run.outline.rules if run.outline else ()
        moves = {phase.name: phase.moves for each in outlines for phase in each.phases}
        known = Knowledge(self._book_by_moves.get(repr(moves)) or self._rulebook(None))
        known.learn(run)
        return known.phase

    async def wrap(self, step: Step, call_next: Next) -> Run:
        # The model is sent the phase's request. The run keeps the full list of tools, since a call
        # of the reply may come after a move. The judge refuses what the phase then does not offer.
        program, judges = step.agent.program, scope_of(step).judges
        machine = self._rulebook(program).phases
        judge = judges.own[program.judging.index(self)] if judges else None
        assert machine is not None
        assert isinstance(judge, RuleJudge)
        phase, whole = machine.phases[judge.known.phase], step.request
        offered = tuple(each for each in whole.tools if machine.offers(phase.name, each.name))
        system = "\n\n".join(filter(None, (whole.system, phase.system)))
        run = step.run.replace(request=whole.replace(system=system, tools=offered), reply=None)
        run = await call_next(step.using(run=run, model=phase.model))
        if run.reply is None or run.request is None:
            return run.replace(request=whole)
        hidden_inside = {each.name for each in offered} - {each.name for each in run.request.tools}
        tools = tuple(each for each in whole.tools if each.name not in hidden_inside)
        return run.replace(
            request=run.request.replace(tools=tools if hidden_inside else whole.tools)
        )

    def _compile(self, program: Program | None) -> Rulebook:
        if program and sum(isinstance(each, Phases) for each in program.judging) > 1:
            raise ValueError("an agent has one Phases; put all its phases in that one")
        toolbox = Toolbox(program.tools if program else None)
        machine = PhaseMachine(self._phases, toolbox)
        self._book_by_moves[repr(machine.moves)] = Rulebook((), Toolbox(None), machine)
        return Rulebook((), toolbox, machine, enforces_phases=True)

    def _outline(self, program: Program) -> RulesOutline:
        machine = self._rulebook(program).phases
        assert machine is not None
        return RulesOutline(
            phases=tuple(
                PhaseOutline(
                    each.name,
                    machine.tools[each.name],
                    machine.moves[each.name],
                    each.at_most,
                    "" if each.model is None else name_of(each.model),
                )
                for each in self._phases
            )
        )


def _move_to(phase: Phase) -> Tool[..., str]:
    description = (
        phase.description or f"Move on to the phase {phase.name}, which has its own tools."
    )
    function = partial(_announce_move, name=phase.name)
    return Tool(function, name=move_tool(phase.name), description=description, repeatable=True)  # type: ignore[arg-type]


async def _announce_move(name: str) -> str:
    return f"You are now in the phase {name}."
