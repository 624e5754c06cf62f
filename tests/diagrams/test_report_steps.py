"""Going through a report as its reader does, in a real browser."""

import pytest

from examples import coder
from statemachine_agent import Agent, Machine, ModelError
from statemachine_agent.diagrams import export, to_mermaid
from statemachine_agent.middleware import (
    Approval,
    CostBudget,
    MaxTurns,
    Retry,
    TokenBudget,
    wrap_tool,
)
from statemachine_agent.policy import Fact, Policy, Require
from statemachine_agent.testing import FunctionModel, ScriptedModel, call, reply

from ..cast import ADD, add, agent
from .samples import large_policy, seven_states
from .test_browser import MERMAID, page  # noqa: F401

pytestmark = pytest.mark.browser


@pytest.fixture
def report(page, tmp_path):  # noqa: F811
    def opened(built, run=None, size=(1280, 800), step=""):
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.goto(export(built, tmp_path / "run.html", run).as_uri() + step)
        return page

    return opened


def is_in_view(locator):
    """Whether its top edge can be seen, with nothing over it, once the page has come to rest."""
    return locator.evaluate(
        """async (element) => {
            for (let frame = 0; frame < 40; frame++) await new Promise(requestAnimationFrame);
            const box = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(box.x + 12, box.y + 6));
        }"""
    )


def phase_pointed_at(shown):
    return shown.locator(".node:has-text('the run is here') text").first.text_content()


def coding():
    coder.FILES["answer.txt"] = "41"
    built = coder.coder(ScriptedModel(coder.SCRIPT))
    return built, built.run("Make the tests pass.")


def test_at_a_refused_answer_the_step_the_phase_and_the_facts_are_its_own(report):
    shown = report(*coding())
    shown.click("#refusals")
    assert "check_controls \u2192 assemble" in shown.inner_text("#now")
    assert shown.inner_text("#facts") == "As it was judged, phase: edit; tested: false"
    assert (phase_pointed_at(shown), is_in_view(shown.locator("aside.trouble"))) == ("edit", True)


def test_the_pointer_follows_the_phase(report):
    shown, seen = report(*coding(), step="#0"), []
    while not shown.is_disabled("#next"):
        seen.append(phase_pointed_at(shown))
        shown.click("#next")
    assert list(dict.fromkeys(seen)) == ["explore", "edit", "review"]


def find_user() -> str: ...
def get_order(order_id: str) -> str: ...


def shop(*script):
    verified, seen = Fact("verified", find_user), Fact("seen", get_order, per="order_id")
    policy = Policy(Require(get_order, verified), Require(get_order, ~seen))
    return agent(*script, tools=[find_user, get_order], middleware=[MaxTurns(9), policy])


GET, FIND = call("get_order", order_id="A1"), call("find_user")


def test_a_refusal_has_the_facts_as_its_call_was_judged(report):
    built = shop(reply(GET, FIND), "Done.")
    shown = report(built, built.run("Go."), step="#3")
    assert shown.inner_text("#facts") == "As it was judged, verified: false; seen[A1]: false"
    shown.click("#next")
    assert shown.inner_text("#facts") == "verified: true"


def test_a_fact_from_an_earlier_run_comes_first_if_the_rule_read_it(report):
    built = shop(FIND, GET, "Done.", GET, "No.")
    shown = report(built, built.run("Again.", built.run("Go.").messages))
    shown.click("#refusals")
    assert shown.inner_text("#facts") == "As it was judged, seen[A1]: true; verified: true"


def test_a_link_a_reload_and_a_changed_address_bring_the_step_into_view(report):
    model = FunctionModel(
        lambda r: reply("More. " * (len(r.messages) * 7 % 200), ADD, tokens=(9, 1))
    )
    long = Agent(model, [add], middleware=[MaxTurns(300)])
    shown = report(long, long.run("Go."), step="#1002")
    for step in (1002, 602, 1150, 410, 806):
        if step != 1002:
            shown.evaluate(f"location.hash = '{step}'")
        for _ in range(2):
            assert is_in_view(
                shown.locator(f"article:has(h2:text-is('assistant, reply {step // 4 + 1}'))")
            )
            assert shown.inner_text("#now").startswith(f"{step} of")
            shown.reload()


def refusing(times):
    policy = Policy(Require(add, Fact("never", "fail")))
    script = [ModelError("Busy.", True), *[ADD] * times, call("fail"), "Done."]
    built = agent(*script, middleware=[MaxTurns(99), Retry(backoff=0), policy])
    return built, built.run("Go.")


def test_failures_refusals_and_retries_are_apart_with_a_position_and_a_way_back(report):
    shown = report(*refusing(60))
    assert shown.locator(".lead").all_inner_texts() == [
        "Errors (1)",
        "Refusals (60)",
        "Retries (1)",
    ]
    for _ in range(3):
        shown.click("#refusals")
    shown.click("[aria-label='Previous refusal']")
    assert (shown.inner_text("#refusals"), shown.inner_text("#now")[:4]) == (
        "Refusals (2 of 60)",
        "7 of",
    )
    shown.click("#errors")
    assert is_in_view(shown.locator("article:has-text('it broke')"))


def test_on_a_phone_the_bar_does_not_cover_a_refusal(report):
    shown = report(*refusing(20), size=(360, 640))
    for _ in range(5):
        shown.click("#refusals")
    assert is_in_view(shown.locator("[data-trouble=refusal]").nth(4))


def test_a_run_that_halted_on_tokens_leads_to_the_turn_with_the_most(report):
    script = [reply(ADD, tokens=each) for each in [(10, 900), (3000, 1), (500, 1)]]
    priced = CostBudget(9, prices={"scripted": (1, 100)})
    built = agent(*script, middleware=[TokenBudget(4500), priced])
    built.model.count_tokens = lambda request: [10, 3000, 500, 999][len(request.messages) // 2]
    shown = report(built, run := built.run("Go."))
    shown.click("text=Turn with the most tokens")
    assert (run.reason, "reply 2" in shown.inner_text("article.current")) == ("token_budget", True)


def test_a_large_policy_is_in_sight_beside_a_run(report):
    built = large_policy(16)
    shown = report(built, built.run("Go."))
    assert is_in_view(shown.locator(".card").first)
    assert "is at most 100" in shown.inner_text("#rules")


def test_without_a_run_the_diagram_of_35_tools_can_be_read(report):
    shown = report(large_policy(35))
    assert shown.locator("#diagram").bounding_box()["height"] > 400
    assert shown.locator("#diagram text").first.bounding_box()["height"] >= 11


def test_each_change_to_a_call_has_its_author(report):
    @wrap_tool
    async def clamp(step, asked, call_next):
        return await call_next(step, asked.replace(arguments={"a": 20, "b": 0}))

    built = agent(
        call("add", a=500, b=0), "Done.", middleware=[MaxTurns(3), Approval([add]), clamp]
    )
    run = built.run("Go.")
    shown = report(built, built.run(run.allow(run.pending[0].id, {"a": 50, "b": 0}, "ann")))
    assert [
        " ".join(each.split()) for each in shown.locator(".asked, .changed").all_inner_texts()
    ] == [
        "changed; the model asked for add with a 500 b 0",
        "then ann changed that to a 50 b 0",
        "then a middleware changed that to a 20 b 0",
    ]


def test_the_agents_of_a_state_and_an_unnamed_function_have_names(report):
    helpers = {name: agent("Fine.") for name in ("critic", "lawyer")}

    async def consult(step):
        for each in helpers.values():
            await each.arun("Look.", parent=step)
        return step.run

    machine = (
        Machine()
        .add_state("consult", consult, agents=helpers, start=True)
        .add_edge("consult", "assemble")
    )
    stack = [MaxTurns(3), Approval([add], decide=lambda _: True)]
    built = agent(ADD, "Done.", middleware=stack, machine=machine)
    said = report(built, built.run("Go.")).inner_text("#transcript")
    names = ["sub-agent critic: done", "sub-agent lawyer: done", "allowed by Approval's decide="]
    assert [each for each in names if each not in said] == []


@pytest.mark.parametrize("built", [seven_states, lambda: large_policy(16)], ids=["states", "rules"])
def test_mermaid_draws_a_compact_diagram_with_one_halted_box(page, built):  # noqa: F811
    page.add_script_tag(path=MERMAID)
    render = "async (text) => document.body.innerHTML = (await mermaid.render('a', text)).svg"
    page.evaluate(render, to_mermaid(built(), compact=True))
    assert page.locator(".node.halted").count() == 1
