"""A price follows the provider, the tier and the cache. The expected rates come from the data."""

import anthropic
import genai_prices
import openai
import pytest

from statemachine_agent import Agent, Usage
from statemachine_agent.middleware import CostBudget
from statemachine_agent.models import AnthropicModel, OpenAIChatModel, TextProtocolModel
from statemachine_agent.testing import ScriptedModel, replay

from ..loopback import message
from .apis import ANTHROPIC, CHAT, RESPONSES, streamed_or_not

LOCAL = "http://127.0.0.1:1"
BEDROCK_NAME = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


def listed(name, provider=None, context=None, **more):
    counts = genai_prices.Usage(input_tokens=1000, output_tokens=100, **more)
    price = genai_prices.calc_price(counts, name, provider_id=provider, price_context=context)
    return pytest.approx(float(price.total_price))


def bound(model, **options):
    return Agent(model, middleware=[CostBudget(100, **options)]).bounds["dollars"]


def cost(model, **options):
    priced = Agent(model, middleware=[CostBudget(100, **options)])
    run = priced.run("Go.")
    assert replay(priced, run).run.cost == run.cost
    return run.cost


@streamed_or_not
@pytest.mark.parametrize("api", [CHAT, RESPONSES])
@pytest.mark.parametrize(
    ("asked", "reported", "billed"),
    [
        ("priority", "priority", "priority"),
        ("priority", None, "priority"),
        ("priority", "default", "default"),
        (None, "priority", "priority"),
    ],
)
def test_a_call_costs_what_its_service_tier_does(server, api, stream, asked, reported, billed):
    body = api.body("Hi.", usage=(1000, 100)) | {"service_tier": reported}
    if stream and api is CHAT:
        *chunks, end = api.events(body)
        server.stream(*(each | {"service_tier": reported} for each in chunks), end)
    else:
        api.play(server, body, stream)
    options = {"service_tier": asked} if asked else {}
    model = api.model("gpt-5.5", server.url, stream=stream, options=options)
    assert cost(model) == listed("gpt-5.5", context={"service_tier": billed})


@streamed_or_not
def test_fast_mode_costs_its_list_price(server, stream):
    usage = {"input_tokens": 1000, "output_tokens": 100, "speed": "fast"}
    ANTHROPIC.play(server, message("Hi.", usage=usage), stream)
    model = AnthropicModel("claude-opus-5", server.url, stream=stream, options={"speed": "fast"})
    assert cost(model) == listed("claude-opus-5", context={"speed": "fast"}) != listed(model.name)


HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


@pytest.mark.parametrize(
    ("options", "split", "long"),
    [(HOUR, {"ephemeral_1h_input_tokens": 600}, 600), (HOUR, None, 900), ({}, None, 0)],
)
def test_a_cache_write_costs_what_its_lifetime_does(server, options, split, long):
    usage = {"input_tokens": 100, "output_tokens": 100, "cache_creation_input_tokens": 900}
    for _ in range(2):
        server.send(message("Hi.", usage=usage | {"cache_creation": split}))
    model = AnthropicModel("claude-opus-5", server.url, options=options)
    assert cost(model) == listed(model.name, cache_write_tokens=900, cache_write_1h_tokens=long)
    own = (100 + 1.25 * (900 - long) + 2 * long) * 4 + 100 * 20
    assert cost(model, prices={model.name: (4, 20)}) == pytest.approx(own / 1e6)


def bedrock(name):
    client = anthropic.AsyncAnthropicBedrock(base_url=LOCAL, aws_region="r", api_key="k")
    return AnthropicModel(name, client=client)


def azure(name):
    client = openai.AsyncAzureOpenAI(azure_endpoint=LOCAL, api_key="k", api_version="1")
    return OpenAIChatModel(name, client=client)


def at_cerebras(name):
    """It is only priced, and never called."""
    return OpenAIChatModel(name, "https://api.cerebras.ai/v1", "k")


@pytest.mark.parametrize(
    ("make", "name", "provider"),
    [
        (at_cerebras, "gpt-oss-120b", "cerebras"),
        (lambda name: TextProtocolModel(at_cerebras(name)), "gpt-oss-120b", "cerebras"),
        (bedrock, BEDROCK_NAME, "aws"),
        (lambda name: OpenAIChatModel(name, LOCAL), BEDROCK_NAME, "aws"),
        (azure, "gpt-5.5", "azure"),
        (lambda name: OpenAIChatModel(name, LOCAL), "gpt-5.5", "openai"),
    ],
)
def test_a_model_costs_what_its_provider_charges(make, name, provider):
    model = make(name)
    assert bound(model).price(model, Usage(1000, 100)) == listed(name, provider)


def test_a_model_that_a_known_provider_does_not_list_has_its_maker_s_price_and_a_warning():
    model = at_cerebras("gpt-5.5")
    with pytest.warns(UserWarning, match=r"no price is known for the model 'gpt-5\.5' at cerebras"):
        assert bound(model).price(model, Usage(1000, 100)) == listed("gpt-5.5", "openai")
    with pytest.raises(ValueError, match="no price is known for the model 'mine' at cerebras"):
        bound(at_cerebras("mine"))


def test_a_reservation_is_the_most_that_the_vendor_can_bill():
    def reserved(model, **options):
        return bound(model, **options).worst_case(model, 1000, 100)

    def tier(name):
        return OpenAIChatModel("gpt-5.5", LOCAL, options={"service_tier": name})

    dearest = listed("gpt-5.5", context={"service_tier": "priority"})
    assert [reserved(tier(each)) for each in ("priority", "auto")] == [dearest] * 2
    assert reserved(tier("flex")) == listed("gpt-5.5")
    model = AnthropicModel("claude-opus-5", LOCAL, options={"speed": "fast", **HOUR})
    writes = {"cache_write_tokens": 1000, "cache_write_1h_tokens": 1000}
    assert reserved(model) == listed(model.name, context={"speed": "fast"}, **writes)

    others = [AnthropicModel("m", LOCAL, cache=False), OpenAIChatModel("m", LOCAL)]
    own = {"prices": {"m": (4, 0), "scripted": (4, 0)}}
    assert reserved(AnthropicModel("m", LOCAL), **own) == 0.005
    assert {reserved(each, **own) for each in (*others, ScriptedModel([]))} == {0.004}


@pytest.mark.parametrize("given", [False, True], ids=["listed", "prices="])
@pytest.mark.parametrize(
    ("ttl", "split", "times"),
    [
        ("30m", None, 1.25),
        ("12h", None, 2),
        ("12h", {"ttl_30m_tokens": 500, "ttl_12h_tokens": 500}, 1.625),
    ],
)
def test_a_write_to_gpts_cache_costs_more_than_input(server, given, ttl, split, times):
    details = {"cache_write_tokens": 1000, "cache_write_tokens_details": split}
    usage = {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details": details}
    server.send(RESPONSES.body("Hi.", usage=usage))
    model = RESPONSES.model(
        "gpt-5.6-sol", server.url, options={"prompt_cache_options": {"ttl": ttl}}
    )
    prices = {"gpt-5.6-sol": (4, 20)} if given else None
    plain = bound(model, prices=prices).price(model, Usage(1000))
    assert bound(model, prices=prices).worst_case(model, 1000, 0) >= 0.999 * times * plain
    assert cost(model, prices=prices) == pytest.approx(times * plain)


def test_each_of_anthropics_iterations_is_priced_at_its_own_model(server):
    own = {"input_tokens": 1000, "output_tokens": 100}
    usage = own | {"iterations": [own, own | {"type": "advisor_message", "model": "large"}]}
    for _ in "ab":
        server.send(message("Hi.", usage=usage))
    model = AnthropicModel("small", server.url)
    assert cost(model, prices={"small": (1, 5), "large": (20, 100)}) == pytest.approx(0.0315)
    with pytest.warns(UserWarning, match="'large'.*charged as those of 'small'"):
        assert cost(model, prices={"small": (1, 5)}) == pytest.approx(0.003)


@streamed_or_not
@pytest.mark.parametrize(
    ("named", "reported", "dollars"),
    [
        ("openrouter", {"cost": 0.5}, 0.5),
        ("openrouter", {"cost": 0}, 0),
        (
            "openrouter",
            {"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}},
            2.5,
        ),
        ("openrouter", {"cost": 0.5, "is_byok": True}, 0.0015),
        ("openrouter", {"cost": -1}, 0.0015),
        (None, {"cost": 0.5}, 0.0015),
    ],
)
def test_what_openrouter_says_that_it_billed_is_charged(server, stream, named, reported, dollars):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, **reported}
    CHAT.play(server, CHAT.body("Hi.", usage=usage), stream)
    model = OpenAIChatModel("m", server.url, stream=stream, server=named)
    assert cost(model, prices={"m": (1, 5)}) == pytest.approx(dollars)
