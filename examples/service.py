"""A web service of many processes, with a saved conversation and a quota for each customer.

    pip install gunicorn sse-starlette uvicorn
    export STATEMACHINE_AGENT_STORE=postgresql://127.0.0.1/agents   # or a SQLite file
    gunicorn --preload --workers 4 --worker-class uvicorn.workers.UvicornWorker examples.service:app

    curl --data "Refund order 7." http://127.0.0.1:8000/customers/ann
    curl --no-buffer --data "What is 6 * 7?" http://127.0.0.1:8000/ask

The first is a message in Ann's conversation. The second streams a run of its own, which stops when
its client leaves. The service needs ANTHROPIC_API_KEY. It has no login, so anybody can be Ann.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import aclosing

from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from statemachine_agent import (
    Agent,
    Context,
    Event,
    Run,
    RunEnded,
    TextDelta,
    TextDiscarded,
    ToolCallEnded,
)
from statemachine_agent.middleware import MaxTurns, Retry, Timeout, TokenBudget
from statemachine_agent.stores import Conversation, Quota, RunBusy, Save, StoreError
from statemachine_agent.tools import calculator


def refund(context: Context[str], order: str) -> str:
    """Refund one of the customer's orders."""
    with open("refunds.txt", "a") as payments:  # This stands for a payment provider.
        payments.write(json.dumps([context.deps, order]) + "\n")
    return f"Order {order} is refunded."


# All of this is built once, before the fork. Each worker then opens connections of its own.
save = Save(os.environ.get("STATEMACHINE_AGENT_STORE", "runs.db"))
daily_tokens = int(os.environ.get("DAILY_TOKENS", "200000"))
quota = Quota(save.store, tokens=daily_tokens, per="day", key=lambda step: step.deps)
limits = [Timeout(120), MaxTurns(10), TokenBudget(50_000), Retry()]
agent = Agent("anthropic:claude-sonnet-5-6", [calculator], middleware=limits)
support = agent.replace(tools=[calculator, refund], middleware=[*limits, quota, save])


async def talk(request: Request) -> Response:
    customer = request.path_params["customer"]
    try:
        conversation = Conversation(save.store, customer)
        run = await conversation.arun(support, (await request.body()).decode(), deps=customer)
    except ValueError as error:
        return PlainTextResponse(str(error), 400)
    except RunBusy:
        return PlainTextResponse("Your last message is still being answered.", 409)
    except StoreError:
        return PlainTextResponse("Please try again in a moment.", 503)
    outcome = {"state": run.state, "reason": run.reason, "answer": run.answer}
    return JSONResponse(outcome, 429 if run.reason == "quota" else 200)


def for_the_client(event: Event) -> dict[str, object] | None:
    match event:
        case TextDelta(text=text):
            return {"text": text}
        case TextDiscarded():
            return {}
        case ToolCallEnded(call=call, result=result):
            return {"tool": call.name, "result": result.content}
        case RunEnded(run=run):
            return {"state": run.state, "reason": run.reason, "answer": run.answer}
        case _:
            return None


def log(event: Event) -> None:
    """Unlike the stream, an observer also hears the end of a run whose client has left."""
    if isinstance(event, RunEnded):
        print(event.run, flush=True)


async def events(run: Run) -> AsyncIterator[dict[str, str]]:
    # When the client leaves, this is closed or cancelled, and that halts the run.
    async with aclosing(agent.astream(run, on_event=log)) as stream:
        async for event in stream:
            if (data := for_the_client(event)) is not None:
                yield {"event": type(event).__name__, "data": json.dumps(data)}


async def ask(request: Request) -> Response:
    try:
        run = agent.start((await request.body()).decode())
    except ValueError as error:
        return PlainTextResponse(str(error), 400)
    return EventSourceResponse(events(run))


app = Starlette(
    routes=[
        Route("/customers/{customer}", talk, methods=["POST"]),
        Route("/ask", ask, methods=["POST"]),
    ]
)
