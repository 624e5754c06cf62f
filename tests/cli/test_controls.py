"""`check --prove` and `--report`, and the rules in `stats`."""

import html
import json
import os
import re
from pathlib import Path

import pytest

from statemachine_agent import Agent
from statemachine_agent.policy import Fact, Policy, Require, Total, prove
from statemachine_agent.policy.controls import controls_page

from ..policy import airline
from ..trees import saying

APP = '''
from statemachine_agent import Agent
from statemachine_agent.middleware import Approval, MaxTurns
from statemachine_agent.policy import *
from statemachine_agent.testing import ScriptedModel, call

def get_order(order_id: str) -> dict:
    """Look <b>an order</b> up."""
    return {"euros": 40}

def cancel(order_id: str, reason: str = "a mistake") -> str: ...
def wipe() -> str: ...

def is_recent(order: dict) -> bool:
    """It was placed this week."""
    return True

order = Fact("order", get_order, per="order_id", until=cancel)
large = Approved("finance") | Field(order, "euros").at_most(3000)
policy = Policy(
    Require(cancel, order, is_recent, large, name="large", why="Finance <i>sees</i> big ones."),
    Require(cancel, Arg("reason").is_in("<script>"), name="reason", enforce=False),
)
script = [call(name, order_id="A1") for name in ("cancel", "get_order", "cancel")]
stack = [MaxTurns(9), Approval([wipe]), policy]
agent = Agent(ScriptedModel([*script, "Done."]), [get_order, cancel, wipe], middleware=stack)
true = [Require(cancel, order, is_recent, why="Only new orders."), Require(wipe, APPROVED)]
false = [*true, Require(cancel, APPROVED)]
'''


@pytest.fixture(autouse=True)
def _app(cli):
    Path("app.py").write_text(APP)


def text_of(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", page)).split())


@pytest.mark.parametrize(("rules", "code"), [("true", 0), ("false", 1), ("policy", 1)])
def test_a_rule_that_is_not_proved_makes_check_fail(cli, rules, code):
    exit_code, out, _ = cli("check", "--agent=app:agent", f"--prove=app:{rules}")
    assert (exit_code, "A run may break" in out) == (code, bool(code))
    assert ") (rests on your code: is_recent)" in out


def test_the_page_says_what_must_hold_what_is_proved_and_how_often_rules_refused(cli):
    cli("run", "Go.", "--agent=app:agent", "--store=runs.db")
    flags = ["--prove=app:false", "--report=out/controls.html", "--store=runs.db"]
    assert cli("check", "--agent=app:agent", *flags)[0] == 1
    page = Path("out/controls.html").read_text()
    for expected in [
        "3 tools · 2 rules · 1 tool with no rule · 2 of 3 claims proved",
        "uses at most 9 turns",
        "Proved Only new orders.",
        "This proof rests on code: is_recent.",
        "could be broken: get_order succeeds. cancel runs, and this may not hold",
        "with any arguments. get_order Look <b>an order</b> up.",
        "Rule 1: large refused 1 Finance <i>sees</i> big ones.",
        "get_order has succeeded for this order_id, and cancel has not been called for it since.",
        "It was placed this week. checked by code",
        "The euros that get_order last gave for this order_id is at most 3,000.",
        "Rule 2: reason only watched would have refused 1",
        "wipe Other checks A person approves.",
    ]:
        assert expected in text_of(page)
    assert not re.search("<script|<i>|http|src=", page)


def test_stats_counts_each_rule_by_its_name(cli):
    cli("run", "Go.", "--agent=app:agent", "--store=runs.db")
    assert json.loads(cli("stats", "--store=runs.db", "--json")[1])["rules"] == {
        "large": {"refused": 1, "asked": 0, "would_refuse": 0},
        "reason": {"refused": 0, "asked": 0, "would_refuse": 1},
    }
    code, out, _ = cli("audit", "--agent=app:agent", "--store=runs.db")
    assert (code, "reason, which only watches: 1 call" in out) == (0, True)


@pytest.mark.parametrize(
    ("flag", "code", "problem"),
    [
        ("--prove=app:order", 1, "names a list of Require"),
        ("--prove=app", 2, "--prove takes MODULE:NAME"),
        ("--store=runs.db", 2, "goes with --report"),
        ("--report=app.py/page.html", 1, "app.py"),
    ],
)
def test_a_wrong_flag_is_named(cli, flag, code, problem):
    exit_code, _, err = cli("check", "--agent=app:agent", flag)
    assert (exit_code, problem in err) == (code, True)


@pytest.mark.browser
@pytest.mark.skipif(not airline.CODE.exists(), reason="TAU_BENCH_CODE names no folder")
def test_the_airlines_page_fits_a_sheet_of_paper(browser):
    agent, page = (
        airline.airline(saying()),
        browser.new_page(viewport={"width": 720, "height": 900}),
    )
    proofs = [(each, prove(agent, each)) for each in airline.CLAIMS]
    page.set_content(controls_page(agent, "the airline", proofs, None))
    if folder := os.environ.get("SHOTS"):
        page.pdf(path=f"{folder}/controls.pdf")
        page.screenshot(path=f"{folder}/controls.png", full_page=True)
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 720
    assert (
        "booked in the last 24 hours"
        in page.locator("article:has(#cancel_reservation)").inner_text()
    )
    page.close()


def test_the_page_says_that_a_sub_agents_total_starts_afresh_and_that_a_check_can_end_a_fact():
    def pay(euros: int) -> str: ...
    def scan() -> str: ...
    def is_fraud(result: str) -> bool:
        """It found fraud."""

    rule = Require(pay, Total("paid", pay).at_most(1), ~Fact("fraud", scan, when=is_fraud))
    clerk = Agent(saying(), [pay, scan], middleware=[Policy(rule)]).as_tool("clerk", "Pays.")
    page = controls_page(Agent(saying(), [clerk]), "shop", [], None)
    assert "calls to pay, in this one task of clerk," in page
    assert "In this one task of clerk, scan has not succeeded" in page
    assert "scan has not succeeded, or its last result failed this check: It found fraud." in page
