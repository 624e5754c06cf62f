"""examples/service.py under real gunicorn and PostgreSQL, while things go wrong around it."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from itertools import chain
from pathlib import Path

import pytest

from statemachine_agent.stores import Conversation, PostgresStore, Quota

from . import servers
from .cast import eventually
from .loopback import free_port, message, message_events, sse, use_block
from .pages import ROOT

pytestmark = [pytest.mark.servers, pytest.mark.usefixtures("elsewhere")]

CUSTOMERS = [f"customer{n}" for n in range(8)]
MESSAGES, QUOTA, INPUT, OUTPUT = 14, 7000, 300, 50


class Vendor:
    """It refunds the order that a message names, and bills each customer. It can be held up."""

    def __init__(self):
        self.billed, self.crossed, self.lock = Counter(), [], threading.Lock()
        self.open, self.held = threading.Event(), 0
        self.open.set()

    def respond(self, path, body):
        if path.endswith("count_tokens"):
            return 200, {}, json.dumps({"input_tokens": INPUT}).encode()
        blocks = [b for each in body["messages"] if each["role"] == "user" for b in each["content"]]
        orders = [block["text"] for block in blocks if block["type"] == "text"]
        customer, written = orders[-1].split()[0], min(OUTPUT, body["max_tokens"])
        with self.lock:
            self.billed[customer] += INPUT + written
            self.crossed += [each for each in orders if each.split()[0] != customer]
            self.held += not self.open.is_set()
        self.open.wait(60)
        time.sleep(0.05)
        refund = use_block("refund", {"order": orders[-1], "euros": 5})
        said = refund if blocks[-1]["type"] == "text" else f"Refunded {orders[-1]}"
        events = message_events(message(said, usage=(INPUT, written)))
        return 200, {"content-type": "text/event-stream"}, sse(events)

    def hold_up(self, calls):
        """Wait until this many model calls hang. They go on when `open` is set."""
        self.held = 0
        self.open.clear()
        eventually(lambda: self.held >= calls)


def post(port, customer, text, answering=()):
    """The status, and the run's last event if it got that far.

    A stream that ends with a spent quota counts as 429, and one that fails as 503.
    """
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            sent = json.dumps({"text": text, "answering": answering})
            connection.request("POST", f"/customers/{customer}/messages", sent)
            lines = (response := connection.getresponse()).read().splitlines()
    except (OSError, HTTPException):
        return 0, {}  # The worker died.
    events = [json.loads(each[6:]) for each in lines if each.startswith(b"data: ")]
    if events and events[-1]["event"] == "Failed":
        return 503, {}
    end = next((each for each in events if each["event"] == "RunEnded"), {})
    return 429 if end.get("reason") == "quota" else response.status, end


def workers_of(master):
    listed = subprocess.run(["pgrep", "-P", str(master.pid)], capture_output=True, text=True)
    return list(map(int, listed.stdout.split()))


def test_nothing_is_lost_repeated_or_overspent(server, monkeypatch):
    vendor, port, responses, confirmed = Vendor(), free_port(), {}, {}
    server.respond, server.handle_error = vendor.respond, lambda *_: None

    def shop(customer):
        """Send each message as a double click. The second copy names an order of its own.

        Then say yes twice, to the first of those orders that was asked about.
        """
        for number in range(MESSAGES):
            orders = [f"{customer} {number}{click}" for click in "ab"]
            with ThreadPoolExecutor(2) as clicks:
                sent = list(clicks.map(lambda order: post(port, customer, order), orders))
            responses.update(zip(orders, sent, strict=True))
            for call in [each for _, end in sent for each in end.get("pending", ())][:1]:
                with ThreadPoolExecutor(2) as clicks:
                    both = [clicks.submit(post, port, customer, "yes", [call["id"]]) for _ in "ab"]
                confirmed[call["arguments"]["order"]] = [each.result() for each in both]
            if not any(status in (200, 429) for status, _ in sent):
                time.sleep(1)

    command = [sys.executable, "-m", "gunicorn", "--preload", "--workers", 4, "service:app"]
    command += ["--worker-class", "uvicorn.workers.UvicornWorker", "--bind", f"127.0.0.1:{port}"]
    command += ["--pythonpath", ROOT / "examples", "--log-level", "error"]
    with servers.postgres() as new_database:
        settings = {"STATEMACHINE_AGENT_STORE": (url := new_database()), "DAILY_TOKENS": str(QUOTA)}
        env = os.environ | settings | {"ANTHROPIC_BASE_URL": server.url, "HOME": os.getcwd()}
        with (
            servers.running(command, signal.SIGQUIT, env=env) as master,
            ThreadPoolExecutor(len(CUSTOMERS)) as customers,
        ):
            eventually(lambda: post(port, "nobody", "")[0] == 400 and len(workers_of(master)) == 4)
            shopping = [customers.submit(shop, each) for each in CUSTOMERS]
            eventually(lambda: len(responses) >= 16)
            vendor.hold_up(len(CUSTOMERS))
            new_database.restart()
            vendor.open.set()
            eventually(lambda: sum(status == 200 for status, _ in list(responses.values())) >= 32)
            vendor.hold_up(4)
            for worker in workers_of(master)[:3]:
                os.kill(worker, signal.SIGKILL)
            vendor.open.set()
            for each in shopping:
                each.result()

        store = PostgresStore(url)
        transcripts = {each: Conversation(store, each).last_run().messages for each in CUSTOMERS}
        quota = Quota(store, tokens=QUOTA, per="day", key=str)
        left = {each: quota.left(each) for each in CUSTOMERS}
        store.close()

    statuses = Counter(status for status, _ in chain(responses.values(), *confirmed.values()))
    print(statuses, vendor.billed, left)
    assert {200, 409, 429, 503} <= statuses.keys() <= {0, 200, 400, 409, 429, 503}
    refunds = Counter(
        tuple(json.loads(line)) for line in Path("refunds.txt").read_text().splitlines()
    )
    assert (max(refunds.values()), vendor.crossed) == (1, [])
    assert {order for _, order in refunds} <= confirmed.keys()
    for customer, messages in transcripts.items():
        said = [each.content for each in messages]
        goals = [each.content for each in messages if each.role == "user"]
        called = {call.arguments["order"] for each in messages for call in each.tool_calls}
        assert {goal.split()[0] for goal in goals} == {customer}
        assert {order for payer, order in refunds if payer == customer} <= called
        assert not {order for order, (status, _) in responses.items() if status == 409} & {*goals}
        for order, ends in confirmed.items():
            for answer in (end["answer"] for _, end in ends if end.get("answer")):
                if order.startswith(customer):
                    assert (answer in said, refunds[customer, order]) == (True, 1)
        assert vendor.billed[customer] <= QUOTA - left[customer] <= QUOTA
