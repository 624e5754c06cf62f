"""The report tells what really happened, and leads to the trouble. It is read in Chromium."""

import re
import struct
import zlib

import pytest

from examples import coder
from statemachine_agent import Agent, Image, ModelError, Run
from statemachine_agent import middleware as m
from statemachine_agent.diagrams import export
from statemachine_agent.testing import FunctionModel, ScriptedModel, call, reply

from ..cast import ADD, add, agent, endless, fail
from ..policy.shop import Shop, refund
from ..trees import office
from .test_browser import page  # noqa: F401

pytestmark = pytest.mark.browser
PHONE = {"width": 390, "height": 720}


@pytest.fixture
def report(page, tmp_path):  # noqa: F811
    def opened(runner, run):
        page.goto(export(runner, tmp_path / "run.html", run).as_uri())
        return page

    return opened


def is_in_view(shown, selector):
    box, size = shown.locator(selector).first.bounding_box(), shown.viewport_size
    point = f"{box['x'] + 9}, {box['y'] + 9}"
    top = shown.evaluate(f"document.elementFromPoint({point})?.closest('nav, header')")
    return 0 <= box["y"] < size["height"] - 20 and top is None


def test_a_call_shows_what_ran_what_was_asked_and_who_decided(report):
    calls = [refund(name, euros=500) for name in ("A1", "A2", "A3", "A4")]
    clerk = Shop().agent([], calls, before=[m.Approval(["refund"])])
    run = clerk.run("Go.")
    one, two, three, four = (each.id for each in run.pending)
    run = run.allow(one, {"order_id": "A1", "euros": 50}, by="ann").allow(two, by="bob")
    run = clerk.run(run.answer_call(three, "Paid in cash.", by="cy").deny(four, by="di"))
    shown = report(clerk, run)
    cards = shown.locator("article.tool, article.error")
    marks = [
        each.partition(",")[0] for each in cards.locator("mark:first-of-type").all_inner_texts()
    ]
    assert marks == ["edited by ann", "allowed by bob", "answered by cy", "denied by di"]
    assert cards.first.locator(".call > dl dd").all_inner_texts() == ['"A1"', "50"]
    assert shown.locator(".asked dd").all_inner_texts() == ['"A1"', "500"]


@pytest.mark.parametrize("size", [None, PHONE], ids=["laptop", "phone"])
def test_a_call_that_waits_is_marked_with_its_id_and_in_view(report, page, size):  # noqa: F811
    page.set_viewport_size(size or page.viewport_size)
    gated = agent(*[ADD] * 30, reply(ADD, call("fail"), ADD), middleware=[m.Approval(["fail"])])
    run = gated.run("Go.")
    shown = report(gated, run)
    assert (shown.locator(".open").count(), shown.locator(".pending").count()) == (3, 1)
    assert run.pending[0].id in shown.inner_text(".pending")
    assert is_in_view(shown, ".pending")


def test_a_sub_agent_is_nested_with_its_call_that_waits(report):
    shown = report(top := office([]), top.run("Go."))
    assert "refund, id call_0" in shown.inner_text(".sub .sub .pending")


def test_each_attempt_the_model_that_answered_and_the_cost_are_shown(report):
    other = ScriptedModel([reply("Hello.", tokens=(1000, 100))])
    other.name = "claude-sonnet-4-6"
    busy = [ModelError("busy", retryable=True)] * 3
    runner = agent(*busy, middleware=[m.Fallback(other), m.Retry(backoff=0)])
    shown = report(runner, runner.run("Go."))
    tries = shown.locator("article.assistant li").all_inner_texts()
    assert [each.rpartition(": ")[2] for each in tries] == ["busy"] * 3 + ["answered"]
    assert (
        shown.inner_text("article.assistant .note")
        == "claude-sonnet-4-6, 1,100 tokens, $0.0045 at list price"
    )


def test_an_unknown_cost_is_not_shown_as_zero(report):
    shown = report(runner := agent("Hi."), runner.run("Go."))
    assert "$" not in shown.inner_text("body")


def test_each_halt_has_its_own_reason_and_the_limits_are_the_runs(report):
    run = endless(m.TokenBudget(1000), tokens=(400, 100)).run(
        endless(m.MaxTurns(1)).run("Go.").reopen()
    )
    shown = report(endless(m.Timeout(77)), Run.from_json(run.to_json()))
    assert shown.locator(".halt h2").all_inner_texts() == [
        "halted (max_turns)",
        "halted (token_budget)",
    ]
    assert ("of 1,000" in shown.inner_text("#meters"), "77" in shown.inner_text("#meters")) == (
        True,
        False,
    )
    shown.fill("#step", "4")
    assert "halted (max_turns)" in shown.inner_text("#now")


def test_one_click_finds_an_error_and_one_the_dearest_turn(report):
    def respond(request):
        turn = len(request.messages) // 2 + 1
        return reply(call("fail") if turn == 200 else ADD, tokens=(9000 if turn == 45 else 9, 1))

    runner = Agent(FunctionModel(respond), [add, fail], middleware=[m.MaxTurns(300)])
    shown = report(runner, runner.run("Go."))
    shown.click("#errors")
    assert is_in_view(shown, "article.error.current")
    shown.click("#dearest")
    assert (
        "reply 45" in shown.inner_text("article.current"),
        is_in_view(shown, "article.current"),
    ) == (True, True)


def test_each_result_stands_beside_its_call(report):
    runner = agent(reply(*(call("add", a=number, b=100) for number in range(12))), "Done.")
    cards = report(runner, runner.run("Go.")).locator("article.tool").all_inner_texts()
    assert [each.split()[-5:] for each in cards] == [
        ["a", f"{n}", "b", "100", f"{n + 100}"] for n in range(12)
    ]


def test_the_phase_the_facts_and_each_refusal_are_shown(report):
    script = (
        call("go_to_edit"),
        call("submit"),
        "Early.",
        call("write_file", path="answer.txt", text="42"),
    )
    runner = coder.coder(ScriptedModel([*script, call("run_tests"), call("submit"), "Done."]))
    shown = report(runner, runner.run("Go."))
    assert shown.inner_text("#facts") == "phase: review; tested: true"
    assert "refused by Require(submit, tested)" in shown.inner_text("article.error h2")
    assert 'answer was refused by Require("done", review)' in shown.inner_text(".trouble")
    shown.fill("#step", "0")
    assert shown.inner_text("#facts") == "phase: explore"


def png(width, height):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = zlib.compress((b"\0" + bytes(x % 256 for x in range(width))) * height)
    head = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return Image(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def test_code_a_screenshot_a_long_result_and_arabic_are_legible(report):
    def run_code(code: str) -> list:
        return ["\n".join(f"line {number}" for number in range(4999)), png(1400, 900)]

    runner = agent(
        call("run_code", code="def f():\n    return 1"),
        "\u0645\u0631\u062d\u0628\u0627!",
        tools=[run_code],
    )
    shown = report(runner, runner.run("Go."))
    assert shown.inner_text(".call dd") == "def f():\n    return 1"
    assert (
        shown.evaluate("getComputedStyle(document.querySelector('#answer pre')).direction") == "rtl"
    )
    shown.click("img")
    assert shown.locator("img").bounding_box()["width"] == 1400
    shown.click("text=Show all 5,000 lines")
    assert shown.locator("pre.long").bounding_box()["height"] > 5000 * 15


def test_a_phone_has_room_for_the_transcript_and_labels_that_can_be_read(report, page):  # noqa: F811
    page.set_viewport_size(PHONE)
    runner = agent(
        *[ADD] * 9, "Done.", middleware=[m.Timeout(60), m.MaxTurns(20), m.TokenBudget(99_000)]
    )
    shown = report(runner, runner.run("Go."))
    shown.fill("#step", "18")
    assert shown.locator("nav").bounding_box()["height"] < 130
    assert is_in_view(shown, "article.current")
    assert min(each.bounding_box()["height"] for each in shown.locator("svg text").all()) >= 10
    assert shown.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_selecting_reloading_and_printing_lose_nothing(report):
    runner = agent(*[ADD] * 40, "Done.")
    shown = report(runner, runner.run("Some words to select."))
    shown.dblclick("article.user pre", position={"x": 10, "y": 8})
    assert shown.evaluate("getSelection().toString().trim()") == "Some"
    assert shown.locator("article.later").count() == 0
    shown.fill("#step", "50")
    shown.reload()
    assert shown.input_value("#step") == "50"
    color = shown.evaluate("getComputedStyle(document.querySelector('.later')).color")
    assert max(map(int, re.findall(r"\d+", color))) < 110  # On white, that is above 5 to 1.
    assert len(re.findall(rb"/Type /Page\b", shown.pdf())) > 5
