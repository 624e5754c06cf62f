"""The report and the Mermaid text, in a real browser. SHOTS=folder keeps screenshots."""

import os
from pathlib import Path

import pytest

from statemachine_agent import Agent
from statemachine_agent.diagrams import export
from statemachine_agent.middleware import DoneTool, MaxTurns, Timeout, TokenBudget
from statemachine_agent.testing import FunctionModel, call, reply

from ..cast import ADD, add, agent
from .samples import AWKWARD, PIECES, awkward_agent_and_run, awkward_policy_and_run

pytestmark = pytest.mark.browser
MERMAID = Path(__file__).parents[2] / ".e2e/js/node_modules/mermaid/dist/mermaid.min.js"


@pytest.fixture
def page(browser, request):
    """An offline page, which fails its test if it logs an error or asks for anything."""
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 860}, offline=True), []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda sent: sent.is_navigation_request() or trouble.append(sent.url))
    yield page
    if folder := os.environ.get("SHOTS"):
        page.screenshot(path=f"{folder}/{request.node.name}.png", full_page=True)
    page.close()
    assert trouble == []


def lit(page):
    return page.locator(".edge.current > title").text_content()


def test_stepping_lights_each_edge_with_its_messages_and_budget(page, tmp_path):
    script = [
        reply("I will add them.", ADD, call("fail"), tokens=(1000, 50)),
        reply(call("done", answer="It is 42."), tokens=(1200, 20)),
    ]
    stack = [Timeout(60), MaxTurns(10), TokenBudget(10_000), DoneTool()]
    adder = agent(*script, middleware=stack)
    run = adder.run("What is 12 + 30?")
    page.goto(export(adder, tmp_path / "run.html", run).as_uri())
    assert "done after 2 turns, 2,270 tokens" in page.inner_text("h1")
    for hop in reversed(run.path):
        assert lit(page).replace(":w", "") == f"{hop.source}->{hop.dest}"
        assert page.locator("article:not(.later)").count() == hop.messages
        page.click("#back")
    assert (page.locator(".edge.current").count(), page.is_disabled("#back")) == (0, True)
    for _ in range(2):
        page.keyboard.press("ArrowRight")
    assert page.inner_text("[data-quantity=tokens]") == "Tokens 1,050 of 10,000"
    page.click("article.error")
    assert (lit(page), page.locator("article.current").count()) == ("dispatch->check_controls", 2)


def test_a_report_of_1000_turns_can_be_stepped_and_scrolls_to_the_step(page, tmp_path):
    model = FunctionModel(
        lambda r: reply("More. " * 30, call("add", a=len(r.messages), b=1), tokens=(9, 1))
    )
    long = Agent(model, [add], middleware=[MaxTurns(1000)])
    page.goto(export(long, tmp_path / "run.html", long.run("Go.")).as_uri())
    assert lit(page) == "check_controls->halted"
    page.fill("#step", "2001")
    page.click("#next")
    box = page.locator("article.current").bounding_box()
    assert (lit(page), 0 < box["y"] < 860) == ("call_model->dispatch", True)
    assert "reply 501" in page.inner_text("article.current")


def test_any_text_stays_text_in_the_report(page, tmp_path):
    awkward, run = awkward_agent_and_run()
    page.goto(export(awkward, tmp_path / "run.html", run).as_uri())
    assert page.text_content("article.assistant pre") == "\n".join(AWKWARD)
    drawn = page.text_content("#diagram").replace("\xa0", " ")
    assert [piece for piece in PIECES if piece not in drawn] == []
    assert (page.evaluate("window.ran"), page.locator("script").count()) == (None, 2)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("sample", [awkward_agent_and_run, awkward_policy_and_run])
def test_mermaid_parses_it_and_any_text_stays_text(page, tmp_path, traced, sample):
    awkward, run = sample()
    source = export(awkward, tmp_path / "a.mmd", run if traced else None).read_text()
    page.add_script_tag(path=MERMAID)
    page.evaluate(
        """async (source) => {
            await mermaid.parse(source);
            document.body.innerHTML = (await mermaid.render("drawn", source)).svg;
        }""",
        source,
    )
    shown = "\n".join(page.locator("foreignObject > div").all_inner_texts()).replace("\u2060", "")
    assert [piece for piece in PIECES if shown.count(piece) < 3] == []
