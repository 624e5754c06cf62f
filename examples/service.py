"""A support chat of many processes. Its customers confirm each refund, and staff the large ones.

    pip install gunicorn sse-starlette uvicorn
    export STATEMACHINE_AGENT_STORE=postgresql://127.0.0.1/agents   # or a SQLite file
    gunicorn --preload --workers 4 --worker-class uvicorn.workers.UvicornWorker examples.service:app

Open http://127.0.0.1:8000/customers/ann to chat as Ann, and /staff to decide on refunds. Each
customer has a saved conversation and a quota. The service needs ANTHROPIC_API_KEY. It has no login,
so anybody can be Ann or staff: put your own in front of both.
"""

import asyncio
import json
import logging
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from statemachine_agent import (
    Agent,
    Context,
    Event,
    RunEnded,
    TextDelta,
    TextDiscarded,
    ToolProgress,
)
from statemachine_agent.middleware import MaxTurns, Retry, Timeout, TokenBudget
from statemachine_agent.policy import Approved, Arg, Confirmed, Policy, Require
from statemachine_agent.stores import Conversation, Quota, RunBusy, Save, StoreError


def refund(context: Context[str], order: str, euros: int) -> str:
    """Refund one of the customer's orders."""
    context.progress("Asking the bank...")
    with open("refunds.txt", "a") as payments:  # This stands for a payment provider.
        payments.write(json.dumps([context.deps, order]) + "\n")
    return f"Order {order} is refunded."


def describe(order: str, euros: int) -> str:
    return f"Shall I pay back {euros} euros for order {order}?"


# All of this is built once, before the fork. Each worker then opens connections of its own.
save = Save(os.environ.get("STATEMACHINE_AGENT_STORE", "runs.db"))
daily_tokens = int(os.environ.get("DAILY_TOKENS", "200000"))
quota = Quota(save.store, tokens=daily_tokens, per="day", key=lambda step: step.deps)
policy = Policy(
    Require(refund, Confirmed(describe), Approved("finance") | Arg("euros").at_most(100))
)
stack = [Timeout(120), MaxTurns(10), TokenBudget(50_000), Retry(), policy, quota, save]
agent = Agent("anthropic:claude-sonnet-5-6", [refund], middleware=stack)
running: set[asyncio.Task[object]] = set()
shutting_down = threading.Event()
SHOWN = {"event", "text", "answer", "reason", "pending"}  # Events also hold errors and costs.


async def talk(request: Request) -> Response:
    """Stream the reply to a message. The run goes on if its client leaves, as on a reload."""
    customer, sent = request.path_params["customer"], await request.json()
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    work = Conversation(save.store, customer).arun(
        agent,
        sent.get("text", ""),
        if_paused="withdraw",
        answering=sent.get("answering", []),
        deps=customer,
        stop=shutting_down,
        on_event=events.put_nowait,
    )
    running.add(task := asyncio.create_task(work))
    task.add_done_callback(running.discard)
    task.add_done_callback(lambda _: events.put_nowait(None))
    if (first := await events.get()) is None:
        task.result()  # It has failed before its first step, and this raises the error.

    async def stream(event: Event | None) -> AsyncIterator[str]:
        while event:
            if isinstance(event, TextDelta | TextDiscarded | ToolProgress | RunEnded):
                yield json.dumps({k: v for k, v in event.to_dict().items() if k in SHOWN})
            event = await events.get()
        if error := task.exception():
            logging.error("A run has failed", exc_info=error)
            yield json.dumps({"event": "Failed", "text": "Please try again in a moment."})

    return EventSourceResponse(stream(first))


def dialogue(request: Request) -> Response:
    """All that the customer's page shows. It is read from the store, so a reload loses nothing."""
    run = Conversation(save.store, request.path_params["customer"]).last_run()
    messages, questions = (run.dialogue(), run.questions) if run else ([], [])
    shown = {
        "messages": [{"role": each.role, "text": each.content} for each in messages],
        "asked": [each.id for each in questions if each.role == "user"],
        "is_under_way": bool(run and not run.finished),
        "waits_for_staff": any(each.role == "finance" for each in questions),
        "halted": run and run.reason,
    }
    return JSONResponse(shown)


def inbox(request: Request) -> Response:
    paused = (save.store.load(each["id"]) for each in save.store.runs(state="paused"))
    waiting = [
        {"run": run.id, "customer": run.conversation, "id": each.id, "text": each.text}
        for run in paused
        for each in run.questions
        if each.role == "finance"
    ]
    return JSONResponse(waiting)


async def decide(request: Request) -> Response:
    sent = await request.json()
    run = await asyncio.to_thread(save.store.load, sent["run"])
    verdict = run.allow if sent["allow"] else run.deny
    run = await agent.arun(verdict(sent["id"], by="staff", role="finance"), deps=run.conversation)
    return JSONResponse({"state": run.state})


def page(request: Request) -> Response:
    return FileResponse(Path(__file__).with_suffix(".html"))


def refused(request: Request, error: Exception) -> Response:
    if isinstance(error, RunBusy):
        return PlainTextResponse("The last message is still being answered.", 409)
    if isinstance(error, StoreError):
        return PlainTextResponse("Please try again in a moment.", 503)
    return PlainTextResponse(str(error), 400)


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    """On a shutdown, sse-starlette ends the streams, and then this halts the runs behind them."""
    yield
    shutting_down.set()
    await asyncio.gather(*running, return_exceptions=True)


app = Starlette(
    lifespan=lifespan,
    routes=[
        Route("/customers/{customer}", page),
        Route("/customers/{customer}/messages", dialogue),
        Route("/customers/{customer}/messages", talk, methods=["POST"]),
        Route("/staff", page),
        Route("/staff/inbox", inbox),
        Route("/staff/inbox", decide, methods=["POST"]),
    ],
    exception_handlers=dict.fromkeys([StoreError, TypeError, ValueError], refused),
)
