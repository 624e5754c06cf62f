"""The `wrap_tool`s that users write by hand: retries, caches and rewriters."""

import asyncio
from contextlib import suppress

from statemachine_agent import ToolError

from .cast import hooked


def around_tool(function):
    """Makes a middleware of a `wrap_tool`. Control tools and sub-agents go through it too."""
    return hooked(wrap_tool=function, label=function.__name__)


@around_tool
async def retrying(step, call, call_next):
    with suppress(ToolError):
        return await call_next(step, call)
    return await call_next(step, call)


@around_tool
async def twice(step, call, call_next):
    await call_next(step, call)
    return await call_next(step, call)


@around_tool
async def hedging(step, call, call_next):
    """Makes two attempts at once, and takes the first that succeeds."""
    both = await asyncio.gather(*(call_next(step, call) for _ in "12"), return_exceptions=True)
    for each in both:
        if not isinstance(each, BaseException):
            return each
    raise both[0]


@around_tool
async def with_new_id(step, call, call_next):
    return await call_next(step, call.replace(id=f"inner-{call.id}"))


@around_tool
async def with_one_id(step, call, call_next):
    return await call_next(step, call.replace(id="same"))


def retrying_with(**arguments):
    @around_tool
    async def retrying_otherwise(step, call, call_next):
        with suppress(ToolError):
            return await call_next(step, call)
        known = {name: value for name, value in arguments.items() if name in call.arguments}
        return await call_next(step, call.replace(arguments=call.arguments | known))

    return retrying_otherwise


def caching():
    results = {}

    @around_tool
    async def cache(step, call, call_next):
        if (key := repr((call.name, call.arguments))) not in results:
            results[key] = await call_next(step, call)
        return results[key]

    return cache
