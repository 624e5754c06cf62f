"""examples/service.py under uvicorn: its streams, and its pages in a real browser.

SHOTS=folder keeps screenshots.
"""

import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from threading import Barrier, Event

import pytest

from statemachine_agent.stores import Conversation

from .cast import eventually
from .loopback import free_port, message, message_events, sse, use_block
from .pages import ROOT
from .servers import running
from .test_service import post


def vendor(path, body):
    """After "Refund 7 for 40 and 8 for 20" it refunds one order in each turn."""
    blocks = [b for each in body["messages"] if each["role"] == "user" for b in each["content"]]
    place = max(n for n, each in enumerate(blocks) if each["type"] == "text")
    goal, made = blocks[place]["text"], len(blocks) - place - 1
    orders = goal.removeprefix("Refund ").split(" and ") if goal.startswith("Refund") else []
    said = "That is refunded." if made else f"Re: {goal}"
    if orders[made:]:
        order, euros = orders[made].split(" for ")
        said = use_block("refund", {"order": order, "euros": int(euros)})
    return 200, {"content-type": "text/event-stream"}, sse(message_events(message(said)))


@pytest.fixture
def port(service):
    return service[0]


@pytest.fixture
def service(elsewhere, server, monkeypatch):
    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    server.respond, port = vendor, free_port()
    command = [sys.executable, "-m", "uvicorn", "--app-dir", ROOT / "examples", "service:app"]
    with running([*command, "--port", port, "--log-level", "warning"]) as process:
        eventually(is_up)
        yield port, process


def refunds():
    paid = Path("refunds.txt")
    return list(map(json.loads, paid.read_text().splitlines())) if paid.exists() else []


def test_many_clients_are_served_at_once_and_each_gets_its_own(port, server):
    together = Barrier(20, timeout=60)
    server.respond = lambda *request: (together.wait(), vendor(*request))[1]
    with ThreadPoolExecutor(20) as clients:
        ends = clients.map(lambda n: post(port, f"c{n}", f"goal {n}")[1], range(20))
        assert [each["answer"] for each in ends] == [f"Re: goal {n}" for n in range(20)]


def test_a_run_goes_on_when_its_client_leaves(port, server):
    has_left = Event()
    server.respond = lambda *request: (has_left.wait(60), vendor(*request))[1]
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/customers/ann/messages", json.dumps({"text": "Hi."}))
        connection.getresponse().close()
    assert post(port, "ann", "Hello?")[0] == 409
    has_left.set()
    assert eventually(lambda: Conversation("runs.db", "ann").last_run().answer) == "Re: Hi."


def test_a_shutdown_halts_a_run_that_is_streaming_and_saves_it(service, server):
    (port, process), is_asked, has_ended = service, Event(), Event()
    server.handle_error = lambda *_: None
    server.respond = lambda *request: (is_asked.set(), has_ended.wait(60), vendor(*request))[2]
    with ThreadPoolExecutor(1) as client:
        client.submit(post, port, "ann", "Hi.")
        assert is_asked.wait(60)
        process.terminate()
        process.wait(50)
        has_ended.set()
    assert Conversation("runs.db", "ann").last_run().reason == "interrupted"


class Tab:
    def __init__(self, page):
        self.page = page

    def type(self, text):
        self.page.get_by_label("Your message").fill(text)
        self.page.get_by_role("button", name="Send").click()
        return self

    def shows(self, *texts, where="li"):
        from playwright.sync_api import expect

        expect(self.page.locator(where)).to_have_text(list(texts), timeout=30_000)
        return self

    def waits_for_a_yes(self):
        return self.shows("Reply yes to go ahead.", where="#status")


@pytest.fixture
def tab(browser, port, request):
    pages, errors = [], []

    def open_tab(path):
        pages.append(page := browser.new_page(viewport={"width": 700, "height": 520}))
        page.on("pageerror", errors.append)
        page.goto(f"http://127.0.0.1:{port}{path}")
        return Tab(page)

    yield open_tab
    for number, page in enumerate(pages):
        if folder := os.environ.get("SHOTS"):
            page.screenshot(path=f"{folder}/{request.node.name}{number}.png")
        page.close()
    assert errors == []


@pytest.mark.browser
def test_text_shows_as_it_streams_and_stays_text(tab, server):
    del server.respond
    server.stream(*list(message_events(message("<b>Bold</b> start")))[:4], stall=True)
    tab("/customers/ann").type("<i>Hi</i>").shows("<i>Hi</i>", "<b>Bold</b> start")


@pytest.mark.browser
def test_a_customer_confirms_and_staff_allow(tab):
    ann, staff = tab("/customers/ann"), tab("/staff")
    ann.type("Refund 7 for 900").waits_for_a_yes()
    staff.shows("Nothing waits for you.", where="#status")
    ann.type("Yes")
    staff.page.get_by_role("button", name="Allow").click()
    question = "Shall I pay back 900 euros for order 7?"
    ann.shows("Refund 7 for 900", question, "Yes", "That is refunded.")
    assert refunds() == [["ann", "7"]]


@pytest.mark.browser
def test_a_customer_says_stop_while_staff_are_deciding(tab):
    bo, staff = tab("/customers/bo"), tab("/staff")
    bo.type("Refund 7 for 900").waits_for_a_yes().type("yes")
    staff.page.get_by_role("button", name="Allow").wait_for()
    stale = staff.page.request.get(f"{staff.page.url}/inbox").text()
    # The inbox goes on showing the call, as it does until its next look.
    staff.page.route(
        "**/inbox", lambda r: r.fulfill(body=stale) if r.request.method == "GET" else r.continue_()
    )
    bo.type("Stop!").page.get_by_text("Re: Stop!").wait_for()
    staff.page.get_by_role("button", name="Allow").click()
    staff.page.get_by_text("The user withdrew the call to refund").wait_for()
    assert refunds() == []


@pytest.mark.browser
def test_a_customer_reloads_the_page_in_between(tab):
    cy = tab("/customers/cy").type("Refund 7 for 40").waits_for_a_yes()
    cy.page.reload()
    so_far = "Refund 7 for 40", "Shall I pay back 40 euros for order 7?"
    cy.shows(*so_far).type("yes").shows(*so_far, "yes", "That is refunded.")
    assert refunds() == [["cy", "7"]]


@pytest.mark.browser
def test_a_yes_that_is_sent_twice_pays_once(tab):
    di = tab("/customers/di").type("Refund 7 for 40 and 8 for 20").waits_for_a_yes()
    with di.page.expect_request(lambda sent: sent.method == "POST") as first:
        di.type("yes")
    di.page.get_by_text("for order 8?").wait_for()
    again = di.page.request.post(first.value.url, data=first.value.post_data)
    assert (again.status, refunds()) == (400, [["di", "7"]])
    di.waits_for_a_yes()
