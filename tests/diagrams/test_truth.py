"""The diagram is the program: what runs take is drawn, and what is drawn can be taken."""

import html
import itertools

import pygraphviz
import pytest
from hypothesis import given, settings

from statemachine_agent import Agent, ModelError, Usage
from statemachine_agent import middleware as m
from statemachine_agent.diagrams import draw
from statemachine_agent.diagrams.chart import Way
from statemachine_agent.testing import FakeClock, FunctionModel, call, fire, reply

from ..cast import ADD, add, agent, never_empty, ways_taken
from ..stacks import SEEDS, STACKS, hostile_agent


def ways_drawn(agent):
    """Read back from the DOT source, as Graphviz parses it."""
    graph, ways = pygraphviz.AGraph(draw(agent).source), set()
    for source, dest in graph.edges():
        if dest.startswith("halted"):
            cells = graph.get_node(dest).attr["label"].split('balign="left">')[1:]
            reasons = (html.unescape(cell.split("<")[0].split(":")[0]) for cell in cells)
            ways |= {Way(source, "halted", reason) for reason in reasons}
        elif source != "__start__":
            ways.add(Way(source.split("__")[0], dest.split("__")[0]))
    return ways


@settings(max_examples=200)
@given(STACKS, SEEDS)
def test_every_edge_and_halt_that_a_run_takes_is_drawn(picks, seed):
    agent, _ = hostile_agent(picks, seed)
    assert ways_taken(agent.run("Reach the goal.")) <= ways_drawn(agent)


def veto(subject, step):
    return m.Guard.halt("No.") if step.deps else None


FREE = {"function": (0, 0)}
BUILT_IN = {
    "Approval": lambda: [m.Approval(["add"], decide=lambda _: True)],
    "CostBudget": lambda: [m.CostBudget(1, prices=FREE)],
    "Diagram": lambda: [m.Diagram("run.dot")],
    "DoneTool": lambda: [m.DoneTool()],
    "EventLog": lambda: [m.EventLog("events.jsonl")],
    "Fallback": lambda: [m.Fallback(FunctionModel(lambda _: ModelError("down too")))],
    "Guard": lambda: [m.Guard(goal=veto, call=veto, answer=veto)],
    "HistoryWindow": lambda: [m.HistoryWindow(2)],
    "Redact": lambda: [m.Redact(str.upper), m.MaxTurns(4)],
    "Inbox": lambda: [m.Inbox(never_empty), m.MaxTurns(4)],
    "Lenient": lambda: [m.Lenient()],
    "MaxTurns": lambda: [m.MaxTurns(3), m.MaxTurns(2, wrap_up=True)],
    "RateLimit": lambda: [m.RateLimit(2), m.Timeout(30)],
    "Retry": lambda: [m.Retry()],
    "SelectTools": lambda: [m.SelectTools(lambda _: ["add"])],
    "Stack": lambda: [m.Stack("limits", [m.MaxTurns(2)])],
    "StopRepeating": lambda: [m.StopRepeating()],
    "Summarize": lambda: [m.Summarize(1), m.TokenBudget(5000)],
    "SystemPrompt": lambda: [m.SystemPrompt(lambda _: "Hi.")],
    "Timeout": lambda: [m.Timeout(30, wrap_up=True)],
    "TokenBudget": lambda: [m.TokenBudget(9000, wrap_up=True)],
    "ToolCallLimit": lambda: [m.ToolCallLimit(1)],
    "ToolOutputLimit": lambda: [m.ToolOutputLimit()],
    "ToolRetry": lambda: [m.ToolRetry()],
    "Tracing": lambda: [m.Tracing()],
}
REPLIES = [
    lambda request: ADD,
    lambda request: call("add", a=len(request.messages), b=0),
    lambda request: reply("42", call("done")) if request.tools[1:] else "42",
    lambda request: "",
    lambda request: reply("No.", stop="refusal"),
    lambda request: reply("4", stop="length"),
    lambda request: ModelError("down"),
    lambda request: ADD if request.tools else ModelError("no summary"),
]
SPENT = [{"turns": 9}, {"tokens": 9999}, {"cost": 9}, {"elapsed": 99}, {"deps": "veto"}]


def test_the_list_below_has_every_built_in_middleware():
    assert set(BUILT_IN) == {name for name in m.__all__ if name[0].isupper()}


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_edge_and_halt_that_is_drawn_is_taken(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def fresh(respond=REPLIES[0]):
        clock = FakeClock()
        model = FunctionModel(lambda request: clock.advance(1) or respond(request))
        return Agent(model, [add], middleware=BUILT_IN[name](), clock=clock)

    runs = [fresh(respond).run("Go.") for respond in REPLIES]
    runs.append(fresh().run("Go.", deps="veto"))
    runs.append(fresh(REPLIES[5]).replace(max_tokens=100).run("Go."))
    states = ["assemble", "call_model", "dispatch", "check_controls"]
    for state, said, spent in itertools.product(states, [ADD, "42"], SPENT):
        runs.append(fire(fresh(), state, said, **spent))
    runs.append(fresh().step(fresh().start("Go.", runs[0].messages).replace(usage=Usage(9999))))
    assert set().union(*map(ways_taken, runs)) == ways_drawn(fresh())


def test_a_pause_and_its_resume_are_drawn():
    gated = agent(ADD, "42", middleware=[m.MaxTurns(2), m.Approval(["add"])])
    paused = gated.run("Go.")
    taken = ways_taken(gated.run(paused.allow(paused.pending[0].id)))
    pauses = {way for way in ways_drawn(gated) if "paused" in (way.source, way.dest)}
    assert pauses == {Way("dispatch", "paused"), Way("paused", "dispatch")} <= taken
