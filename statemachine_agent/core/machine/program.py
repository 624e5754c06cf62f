"""`Program`: an agent's arguments, compiled. The engine runs it, and everything else reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import attrs

from ..functions.registry import FixedTools, ToolRegistry, Tools, unknown_tool
from ..functions.sub_agent import SubAgent
from ..functions.tool import Tool
from ..judging import Judging
from ..limits.bounds import Bound, tightest
from ..limits.estimate import Preamble, preamble_of
from ..limits.ledger import Price
from ..middleware import Middleware, Redacting, SharedBudget
from ..values.errors import ToolError
from ..values.log import Log
from ..values.marks import without_blocked_text
from ..values.message import Message, ToolCall
from ..values.model import Request
from ..values.outline import Outline
from ..values.run import Run
from ..values.story import Mark
from . import graph
from .declarations import flatten, halts_of, has_hook, last_turn_halts, wraps
from .router import Router
from .table import State, Table

if TYPE_CHECKING:
    from ..agent import Agent


@attrs.frozen
class Transition:
    """One working state, with the middleware that act on it and the ways in which it can halt."""

    state: State
    wrapping: tuple[Middleware, ...]
    """The middleware whose `wrap` goes around it, outermost first."""
    acting: tuple[Middleware, ...]
    """All of `wrapping`, and those whose `wrap_model`, `wrap_tool` or judge can run in it."""
    asks: bool
    """Whether the state or a middleware may call a model during it."""
    halts: tuple[str, ...]
    """Every reason that a run can halt with here, apart from a stop and the step limit."""


@attrs.frozen(eq=False)
class Branch:
    """A sub-agent: a tool that is an agent, or an agent that a custom state declares."""

    name: str
    state: str
    """The state whose work runs it."""
    agent: Agent
    pauses: bool
    is_tool: bool = True


@attrs.frozen(eq=False, repr=False)
class Program:
    """Everything about an agent's runs that is known before any of them starts."""

    table: Table
    transitions: Mapping[str, Transition]
    """By the name of the working state, in the order of the table."""
    router: Router
    model_name: str
    middleware: tuple[Middleware, ...]
    """The middleware as they were given."""
    stack: tuple[Middleware, ...]
    """The middleware, outermost first, each followed by its parts."""
    bounds: Mapping[str, Bound]
    shared_budgets: tuple[SharedBudget, ...]
    redactions: tuple[Callable[[str], str], ...]
    judging: tuple[Judging, ...]
    """The middleware that judge calls and answers, such as a policy."""
    price: Price | None
    """What `Run.cost` is counted with. It comes from a budget in dollars."""
    last_turn_halts: frozenset[str]
    """The reasons that the stack may give to `Run.halt_after_turn`."""
    tools: ToolRegistry
    tool_named: Mapping[str, Tool[..., Any]]
    middleware_tools: tuple[Tool[..., object], ...]
    """Those of `tools` that a middleware brought."""
    branches: tuple[Branch, ...]
    handed_down: Mapping[bool, tuple[Middleware, ...]]
    """What the middleware add to the stack of a sub-agent, by whether that can pause."""
    preamble: Preamble
    """The system prompt, with the middleware's instructions after it, and the tools' schemas."""
    max_tokens: int
    may_redact: bool
    """Whether a user's `wrap_model` could change a reply, as to redact it."""
    outlines: list[Outline] = attrs.Factory(list)
    """Holds the outline once `outline_of` has made it."""
    _extended: WeakKeyDictionary[Agent, dict[bool, Agent]] = attrs.Factory(WeakKeyDictionary)

    @property
    def first_state(self) -> str:
        return self.table.states[0].name

    def as_sub_agent(self, agent: Agent, pauses: bool) -> Agent:
        """`agent`, with those middleware of this program added that extend to sub-agents."""
        if not (more := self.handed_down[pauses]):
            return agent
        if pauses not in (made := self._extended.setdefault(agent, {})):
            made[pauses] = agent.replace(middleware=[*agent.middleware, *more])
        return made[pauses]

    def name_of_branch(self, agent: Agent) -> str:
        """The name under which a state declares this agent; or the empty text."""
        declared = (each for each in self.branches if not each.is_tool)
        return next((e.name for e in declared if self.as_sub_agent(e.agent, False) is agent), "")

    def tree(self, path: tuple[Branch, ...] = ()) -> Iterator[tuple[tuple[Branch, ...], Program]]:
        """This program and each sub-agent's at any depth, with the branches that lead to it."""
        yield path, self
        for branch in self.branches:
            yield from self.as_sub_agent(branch.agent, branch.pauses).program.tree((*path, branch))

    def may_enter_again(self, tool_name: str) -> bool:
        """Whether a call that a pause or a crash cut short may be entered again."""
        tool = self.tools.get(tool_name)
        return tool is not None and (tool.repeatable or self.pauses_for(tool_name))

    def pauses_for(self, tool_name: str) -> bool:
        """Whether the tool is a sub-agent that can pause."""
        tool = self.tools.get(tool_name)
        return isinstance(tool, SubAgent) and tool.pauses

    def valid_arguments(self, call: ToolCall, request: Request | None) -> dict[str, Any]:
        """The arguments as the tool takes them, or a `ToolError` that says why it cannot run.

        `request` is the one that the call answers. Only a tool that it offered may run.
        """
        if request is not None and request.tools is not self.tools.schemas:
            offered = [schema.name for schema in request.tools]
            if call.name not in offered:
                raise unknown_tool(call.name, offered)
        if (tool := self.tool_named.get(call.name)) is None:
            raise unknown_tool(call.name, self.tool_named)
        arguments = tool.validate(call.arguments)
        if request is not None and request.tool_choice == "none" and not tool.control:
            raise ToolError("Not run: no tools may be called in this turn.")
        return arguments

    def request(self, messages: Log[Message], marks: Mapping[int, Mark] | None = None) -> Request:
        """The request for these messages, before any middleware has edited it."""
        messages = without_blocked_text(messages, marks) if marks else messages
        return Request(self.preamble.system, messages, self.tools.schemas, self.max_tokens)

    def counts_turn(self, run: Run) -> bool:
        """Whether the run is in the state that calls the model for a turn."""
        return run.state in self.transitions and self.transitions[run.state].state.counts_turn

    def has_worked_before_halt(self, run: Run) -> bool:
        """Whether a reopened run is in a state whose work it had done, and must not do again.

        A halt closes the calls that are open, and a reply that is in the history stays there. Any
        other state may have been cut short, so its transition is fired again.
        """
        if run.state != run.halted_in:
            return False
        state = self.transitions[run.state].state
        return state.runs_tools or (state.counts_turn and run.reply is not None)

    def ready_to_go_on(self, run: Run) -> Run:
        """Put a reopened run in the state where it should go on. Any other run is unchanged."""
        if run.state != run.halted_in or self.has_worked_before_halt(run):
            return run
        state = self.transitions[run.state].state
        if run.proposal is not None and not state.starts_over_at:
            return run  # Whatever judges the answer must see the reply that it came from.
        if run.reply and run.request:  # The old request would look unanswered, and be sent again.
            run = run.replace(request=self.request(run.messages, run.marks))
        # The reply is dropped, so that a middleware does not count the same turn a second time.
        return run.replace(state=state.starts_over_at or state.name, reply=None)


def compile_program(
    table: Table,
    model_name: str,
    middleware: tuple[Middleware, ...],
    tools: Tools,
    system: str,
    max_tokens: int,
) -> Program:
    """Raises `TypeError` or `ValueError` for a tool or a middleware that could not work."""
    stack = tuple(flatten(middleware, table))
    own_tools = ToolRegistry(tools)
    middleware_tools = tuple(own_tools.register(tool) for each in stack for tool in each.tools)
    bounds = tightest(bound for each in stack for bound in each.bounds)
    shared_budgets = tuple(each for each in stack if isinstance(each, SharedBudget))
    budgets = [*bounds.values(), *(each.bound for each in shared_budgets)]
    ending = {source for source, _ in graph.turn_ends(table)}
    prompt = "\n\n".join(filter(None, (system, *(each.instructions for each in stack))))
    return Program(
        table=table,
        transitions={
            state.name: _transition(state, table, stack, bounds, ends_turn=state.name in ending)
            for state in table.states
        },
        router=Router(table, bounds),
        model_name=model_name,
        middleware=middleware,
        stack=stack,
        bounds=bounds,
        shared_budgets=shared_budgets,
        redactions=tuple(dict.fromkeys(e.function for e in stack if isinstance(e, Redacting))),
        judging=tuple(each for each in stack if isinstance(each, Judging)),
        price=next((each.price for each in budgets if each.quantity == "dollars"), None),
        last_turn_halts=frozenset(reason for each in stack for reason in last_turn_halts(each)),
        tools=FixedTools(own_tools),
        tool_named={tool.name: tool for tool in own_tools},
        middleware_tools=middleware_tools,
        branches=(branches := tuple(_branches(table, own_tools))),
        handed_down={
            False: tuple(filter(None, (each.for_sub_agents() for each in stack))),
            True: tuple(filter(None, (each.for_pausing_sub_agents() for each in stack)))
            if any(branch.pauses for branch in branches)
            else (),
        },
        preamble=preamble_of(prompt, own_tools.schemas),
        max_tokens=max_tokens,
        may_redact=not all(map(is_built_in, (each.wrap_model for each in stack))),
    )


def _branches(table: Table, tools: ToolRegistry) -> Iterator[Branch]:
    for state in table.states:
        for tool in tools if state.runs_tools else ():
            if isinstance(tool, SubAgent):
                yield Branch(tool.name, state.name, tool.agent, tool.pauses)
        yield from (Branch(name, state.name, agent, False, False) for name, agent in state.agents)


def is_built_in(hook: object) -> bool:
    return str(getattr(hook, "__module__", "")).startswith("statemachine_agent.")


def _transition(
    state: State,
    table: Table,
    stack: Sequence[Middleware],
    bounds: Mapping[str, Bound],
    ends_turn: bool,
) -> Transition:
    def is_around_work(each: Middleware) -> bool:
        return wraps(each, state.name, table) or (state.runs_tools and has_hook(each, "wrap_tool"))

    def is_around_model(each: Middleware) -> bool:
        return has_hook(each, "wrap_model") or isinstance(each, SharedBudget)

    asks = state.asks or any(each.asks and is_around_work(each) for each in stack)
    acting = tuple(
        each
        for each in stack
        if is_around_work(each)
        or (asks and is_around_model(each))
        or (state.runs_tools and isinstance(each, Judging))
        or ((asks or state.runs_tools) and isinstance(each, Redacting))
    )

    spent_here = {"seconds": True, "turns": state.counts_turn, "tokens": asks, "dollars": asks}
    reasons = [
        bounds[name].reason for name, spent in spent_here.items() if spent and name in bounds
    ]
    reasons += [reason for each in acting for reason in sorted(halts_of(each, state.name))]
    if ends_turn:
        reasons += [reason for each in stack for reason in sorted(last_turn_halts(each))]
    if asks:
        reasons.append("model_error")
    wrapping = tuple(each for each in stack if wraps(each, state.name, table))
    return Transition(state, wrapping, acting, asks, tuple(dict.fromkeys([*reasons, *state.halts])))
