import sys
from xml.etree import ElementTree

import pygraphviz
import pytest
from IPython.core.formatters import DisplayFormatter

from statemachine_agent import Agent, Machine
from statemachine_agent.diagrams import NoRenderer, draw, export
from statemachine_agent.middleware import (
    Diagram,
    DoneTool,
    MaxTurns,
    RateLimit,
    Retry,
    Stack,
)
from statemachine_agent.testing import FunctionModel, call, reply, run_in

from ..cast import ADD, add, agent, endless, python
from .samples import AWKWARD, PIECES, awkward_agent_and_run


@pytest.fixture
def no_renderer(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)


def texts(svg):
    found = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return [each.text.replace("\xa0", " ") for each in found]


def test_the_states_and_edges_are_those_of_the_table_with_the_middleware_in_order():
    drawn = agent(middleware=[Stack("house", [RateLimit(9), Retry()]), MaxTurns(10), DoneTool()])
    graph = pygraphviz.AGraph(draw(drawn).source)
    assert {(edge.source, edge.dest) for edge in drawn.program.table.edges} <= set(graph.edges())
    label = graph.get_node("call_model").attr["label"]
    assert label.index("1. house / RateLimit 9 a minute") < label.index(
        "2. house / Retry 3 attempts"
    )
    assert "max_turns: 10" in graph.get_node("halted").attr["label"]


def test_a_run_puts_counts_tokens_and_time_on_its_edges_and_says_why_it_ended(clock):
    async def slow(request):
        await clock.sleep(2)
        return reply(ADD, tokens=(1000, 5))

    limited = Agent(FunctionModel(slow), [add], middleware=[MaxTurns(3)], clock=clock)
    graph = pygraphviz.AGraph(draw(limited, limited.run("Go.")).source)
    assert "3\u00d7, 3,015 tokens, 6.0 s" in graph.get_edge("call_model", "dispatch").attr["label"]
    assert "2\u00d7" in graph.get_edge("check_controls", "assemble").attr["label"]
    assert "\u00d7" not in graph.get_edge("check_controls", "done").attr["label"]
    assert "\u25ba max_turns: 3" in graph.get_node("halted").attr["label"]
    assert "halted (max_turns) after 3 turns" in graph.graph_attr["label"]


def test_a_run_from_another_machine_is_refused():
    async def idle(step):
        return step.run

    machine = Machine().add_state("plan", idle, start=True).add_edge("plan", "assemble")
    with pytest.raises(ValueError, match="went through 'plan'"):
        draw(agent(), agent("Hi.", machine=machine).run("Go."))


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.svg", b"<?xml"),
        ("a.PNG", b"\x89PNG"),
        ("a.pdf", b"%PDF"),
        ("a.html", b"<!doctype"),
        ("new/a.dot", b"digraph"),
        ("a.mmd", b"flowchart"),
    ],
)
def test_the_suffix_picks_the_format_and_nothing_is_printed(tmp_path, capfd, name, start):
    assert export(agent(), tmp_path / name).read_bytes().startswith(start)
    assert capfd.readouterr() == ("", "")


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"use \.svg"):
        export(agent(), tmp_path / "a.gif")


def test_dot_and_mermaid_need_no_renderer_and_pictures_say_what_to_install(no_renderer, tmp_path):
    assert all(export(agent(), tmp_path / name).exists() for name in ("a.dot", "a.mmd"))
    for attempt in (lambda: export(agent(), tmp_path / "a.svg"), lambda: Diagram("a.svg")):
        with pytest.raises(NoRenderer, match=r"statemachine-agent\[render\]"):
            attempt()


def test_dot_and_mermaid_are_the_same_bytes_in_every_process(tmp_path, monkeypatch):
    code = """
        import sys
        from statemachine_agent.diagrams import export
        from tests.diagrams.samples import awkward_agent_and_run
        for suffix in ("dot", "mmd"):
            print(export(awkward_agent_and_run()[0], f"{sys.argv[1]}/a.{suffix}").read_bytes())
    """
    outputs = set()
    for seed in "123":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        outputs.add(python(code, tmp_path).stdout)
    assert (len(outputs), "flowchart" in outputs.pop()) == (1, True)


@pytest.mark.parametrize(
    "renderer", ["pygraphviz", pytest.param("dot", marks=pytest.mark.needs("dot"))]
)
def test_any_text_stays_text_in_graphviz(renderer, tmp_path, monkeypatch):
    if renderer == "dot":
        monkeypatch.setitem(sys.modules, "pygraphviz", None)
    awkward, run = awkward_agent_and_run()
    shown = texts(export(awkward, tmp_path / "a.svg", run).read_bytes())
    # Each stands as a middleware's label, an edge's label and a halt's reason.
    assert [piece for piece in PIECES if sum(each.endswith(piece) for each in shown) < 3] == []
    assert AWKWARD[2] + r"\x1b\x00\ud800" in shown


def test_an_agent_and_a_run_show_themselves_in_a_notebook():
    limited = endless(MaxTurns(2))
    for thing, text in [
        (limited, "1. MaxTurns 2"),
        (limited.run("Go."), "\u25ba max_turns"),
        (run_in("dispatch"), "dispatch"),
    ]:
        bundle, _ = DisplayFormatter().format(thing)
        assert text in texts(bundle["image/svg+xml"])


def test_with_no_renderer_a_notebook_gets_mermaid(no_renderer):
    assert (
        DisplayFormatter().format(agent())[0]["text/markdown"].startswith("```mermaid\nflowchart")
    )


def test_the_diagram_middleware_draws_each_run_but_not_a_sub_agent_s(tmp_path):
    helper = agent("Helped.", "Helped.").as_tool("helper", "Helps.")
    script = [call("helper", task="Help."), "ok"] * 2
    drawing = agent(*script, tools=[helper], middleware=[Diagram(tmp_path / "{id}.svg")])
    runs = [drawing.run("Go."), drawing.run("Again.")]
    assert sorted(file.stem for file in tmp_path.iterdir()) == sorted(run.id for run in runs)
    assert "done after 2 turns" in (tmp_path / f"{runs[0].id}.svg").read_text()


def test_the_diagram_of_a_run_that_timed_out_is_there_when_the_process_has_ended(tmp_path):
    code = """
        import asyncio
        from statemachine_agent import Agent
        from statemachine_agent.middleware import Diagram, Timeout
        from statemachine_agent.testing import FunctionModel
        model = FunctionModel(lambda _: asyncio.sleep(99))
        Agent(model, middleware=[Diagram("run.svg"), Timeout(0.1)]).run("Go.")
    """
    assert python(code, cwd=tmp_path).stderr == ""
    assert "halted (timeout)" in (tmp_path / "run.svg").read_text()
