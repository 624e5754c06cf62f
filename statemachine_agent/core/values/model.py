"""What a model is sent, and what it gives back."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterable
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args, runtime_checkable

import attrs
import msgspec

from ..pickling import unpickle
from .log import Log
from .message import Message, ToolCall, Value, as_calls

Stop = Literal["end", "length", "refusal", "continue"]
"""Why a reply ended.

`"end"`: it is complete, with or without tool calls. `"length"`: it was cut off at the output cap.
`"refusal"`: the model refused. `"continue"`: there is no answer yet, so the run takes another turn.
"""
_STOPS = get_args(Stop)


@attrs.frozen(slots=False)
class Usage:
    """The token counts of one model call, or of a whole run. Add two with `+`.

    The keyword-only fields are parts of `input_tokens` and `output_tokens`, not additions to them.

    Raises:
        ValueError: `input_tokens` or `output_tokens` is negative.
    """

    input_tokens: int = 0
    """All the tokens that were sent to the model, cached ones included."""
    output_tokens: int = 0
    """All the tokens that the model wrote, reasoning included."""
    cached_tokens: int = attrs.field(default=0, kw_only=True)
    """The input tokens that were read from the vendor's prompt cache."""
    cache_write_tokens: int = attrs.field(default=0, kw_only=True)
    """The input tokens that were written to the vendor's prompt cache."""
    reasoning_tokens: int = attrs.field(default=0, kw_only=True)
    """The output tokens that were spent on reasoning."""
    estimated_tokens: int = attrs.field(default=0, kw_only=True)
    """How many of the total are an estimate, because the model did not report them."""
    long_cache_write_tokens: int = attrs.field(default=0, kw_only=True, eq=False, repr=False)
    """Those of `cache_write_tokens` that are kept for an hour or more, at a higher price."""
    tier: str = attrs.field(default="", kw_only=True, eq=False, repr=False)
    """The service tier reported for one call, such as "priority". A sum has none."""
    dollars: float | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    """What the server says that it billed for one call, if it says. A sum has none."""
    by_model: dict[str, Usage] | None = attrs.field(
        default=None, kw_only=True, eq=False, repr=False
    )
    """The counts of one call by model, if the vendor ran other models in it. A sum has none.

    The key `""` stands for the model that was asked.
    """

    __setstate__ = unpickle

    def __attrs_post_init__(self) -> None:
        if self.input_tokens < 0 or self.output_tokens < 0:
            raise ValueError(f"token counts cannot be negative: {self}")

    @property
    def total_tokens(self) -> int:
        """The input and output tokens together, which is what a `TokenBudget` limits."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
            estimated_tokens=self.estimated_tokens + other.estimated_tokens,
            long_cache_write_tokens=self.long_cache_write_tokens + other.long_cache_write_tokens,
        )


# An attrs `__init__` has its own globals, in which `typing.get_type_hints` looks this name up.
Usage.__init__.__globals__["Usage"] = Usage


@attrs.frozen(slots=False)
class ToolSchema:
    """What a model is told about a tool."""

    name: str
    """The name by which the model calls the tool."""
    description: str
    """What the tool does, in words for the model."""
    parameters: dict[str, Any]
    """The JSON Schema of the object that holds a call's arguments."""
    strict: bool = attrs.field(default=False, kw_only=True, repr=False)
    """Whether the vendor is asked to hold the arguments to that schema."""

    __setstate__ = unpickle


def as_messages(messages: Iterable[Message]) -> Log[Message]:
    return messages if type(messages) is Log else Log(messages)


if TYPE_CHECKING:

    def _as_schemas(schemas: Iterable[ToolSchema]) -> tuple[ToolSchema, ...]: ...

else:
    _as_schemas = tuple


@attrs.frozen(slots=False)
class Request(Value):
    """Everything that a model is sent in one call."""

    system: str = ""
    """The system prompt, which may be empty."""
    messages: Log[Message] = attrs.field(factory=Log, converter=as_messages)
    """The transcript that the model sees. Any iterable is accepted, and becomes a `Log`."""
    tools: tuple[ToolSchema, ...] = attrs.field(default=(), converter=_as_schemas)
    """The tools that the model is offered."""
    max_tokens: int = 4096
    """The output cap: the most tokens that the reply may have."""
    tool_choice: str = "auto"
    """`"auto"`, `"none"`, `"required"`, or the name of the tool that the model must call.

    With `"none"`, the model still sees the tools but must reply in text. With `"required"`, it must
    call one of them.
    """
    on_text: Callable[[str], Awaitable[None]] | None = attrs.field(
        default=None, kw_only=True, eq=False, repr=False
    )
    """If it is set, a model that streams awaits it with each new piece of the reply's text.

    The machine sets it only when the run has an observer.
    """
    on_reasoning: Callable[[str], Awaitable[None]] | None = attrs.field(
        default=None, kw_only=True, eq=False, repr=False
    )
    """The same for the pieces of its reasoning, if the model has been asked to show that."""

    def key(self) -> str:
        """Make a name for this request, as a cache of replies needs.

        Returns:
            A SHA-256 digest in hex, of all that a model is sent. It is the same in every process.
            It does not cover which model is asked, or that model's own options.
        """
        messages = [each.replace(story=None) if each.story else each for each in self.messages]
        sent = self.system, messages, self.tools, self.max_tokens, self.tool_choice
        return sha256(json.dumps(msgspec.to_builtins(sent)).encode()).hexdigest()


@attrs.frozen(slots=False)
class Reply(Value):
    """A model's answer to one request.

    Raises:
        ValueError: `stop` is not one of the values of `Stop`.
        TypeError: `text` is not a `str`.
    """

    text: str = ""
    """What the model wrote, which may be empty."""
    tool_calls: tuple[ToolCall, ...] = attrs.field(default=(), converter=as_calls)
    """The calls that the model wants to make, in order."""
    usage: Usage | None = None
    """The tokens that were billed. If a model leaves it out, the machine puts in an estimate."""
    stop: Stop = "end"
    """Why the reply ended: `"end"`, `"length"` (cut off), `"refusal"` or `"continue"`.

    `"continue"` means that there is no answer yet, so the run takes another turn.
    """
    vendor: dict[str, Any] | None = attrs.field(default=None, kw_only=True, repr=False)
    """Data that the vendor wants back unchanged. It becomes the `vendor` of the reply's message."""
    refusal: str = attrs.field(default="", kw_only=True, repr=False)
    """The vendor's explanation, if `stop` is `"refusal"`."""
    feedback: str = attrs.field(default="", kw_only=True, repr=False)
    """A correction from the adapter or a middleware, which the model is sent in the next turn."""
    capped_by: str | None = attrs.field(default=None, kw_only=True, repr=False)
    """The halt reason of a budget that lowered the request's output cap. The machine sets it."""
    renewal: str = attrs.field(default="", kw_only=True, repr=False)
    """If that budget is a quota, a sentence on when it starts afresh. The machine sets it."""
    response_id: str = attrs.field(default="", kw_only=True, eq=False, repr=False)
    """The vendor's id for this response, if it gave one."""
    response_model: str = attrs.field(default="", kw_only=True, eq=False, repr=False)
    """The name of the model that answered, as the vendor gives it."""

    def __attrs_post_init__(self) -> None:
        if self.stop not in _STOPS:
            raise ValueError(f"a reply's stop is one of {_STOPS}, not {self.stop!r}")
        if not isinstance(self.text, str):
            raise TypeError(f"a reply's text is a str, not {type(self.text).__name__}")

    def to_json(self) -> str:
        """Write the reply down, as a cache of replies needs.

        Returns:
            One JSON object, for `Reply.from_json`. It has the calls, the usage and vendor fields.
        """
        return json.dumps(msgspec.to_builtins(self))

    @staticmethod
    def from_json(text: str | bytes) -> Reply:
        """Read a reply that `to_json` wrote.

        Args:
            text: The JSON, as text or as a file's bytes.

        Returns:
            A reply that is equal to the one that was written.

        Raises:
            ValueError: The text is no such JSON.
        """
        try:
            return msgspec.convert(json.loads(text), Reply)
        except ValueError as error:
            raise ValueError(f"not a saved reply: {error}") from None


class ModelError(Exception):
    """A model call failed. Unless a middleware recovers, the run halts as `model_error`.

    Each argument is kept as the attribute of the same name.

    Args:
        message: What went wrong. It goes into the halted run's `detail`.
        retryable: Whether the same request might succeed later. `Retry` retries only these errors.
        retry_after: The wait that the server asked for, in seconds.
        usage: The tokens that the failed call was billed, which count towards the run's usage.
        overflow: Whether the request was too large for the model's context. `Summarize` and
            `HistoryWindow` then send a smaller one.
        is_bad_reply: Whether the server rejected what the model wrote. The run then does not halt.
            The model is told `message`, and takes another turn.
    """

    overflow = is_bad_reply = False

    def __init__(
        self,
        message: str,
        retryable: bool = False,
        *,
        retry_after: float | None = None,
        usage: Usage | None = None,
        overflow: bool = False,
        is_bad_reply: bool = False,
    ) -> None:
        super().__init__(message)
        self.message = message
        """What went wrong."""
        self.retryable = retryable
        """Whether the same request might succeed later."""
        self.retry_after = retry_after
        """The wait that the server asked for, in seconds, if it asked for one."""
        self.usage = usage
        """The tokens that the failed call was billed, if they are known."""
        self.overflow = overflow
        """Whether the request was too large for the model's context."""
        self.is_bad_reply = is_bad_reply
        """Whether the server rejected what the model wrote."""


@runtime_checkable
class Model(Protocol):
    """The protocol of a language model: any object with a `complete` method, sync or async.

    A model may also have a `name`, which is used in events and to look up prices, and a method
    `count_tokens(request)`, which makes budgets exact. That method returns the request's input
    tokens, or `None` if it cannot count them.
    """

    def complete(self, request: Request, /) -> Awaitable[Reply] | Reply:
        """Send one request to the model. A sync implementation is run on a thread.

        Args:
            request: What to send. Budgets rely on the reply keeping within its `max_tokens`.

        Returns:
            The model's reply, or an awaitable that gives it.

        Raises:
            ModelError: The call failed. Any other exception is taken for a bug, and propagates out
                of the run.
        """
        ...


def name_of(model: Model) -> str:
    """Get the name by which a model appears in events, errors and price lookups.

    Args:
        model: Any model.

    Returns:
        Its `name`, or the name of its class if it has none.
    """
    return str(getattr(model, "name", None) or type(model).__name__)


CacheLifetime = Literal["", "5m", "30m", "1h", "12h"]


@attrs.frozen
class Billing:
    """What decides the price of a model's calls, besides its name. An adapter has one."""

    url: str = ""
    """The server's base URL, by which its provider is known."""
    provider: str = ""
    """The provider's id in genai-prices, where the kind of client tells it."""
    tiers: tuple[str, ...] = ("",)
    """The service tiers that a call may be billed at, the requested one first."""
    cache: CacheLifetime = ""
    """How long the prompt cache keeps what a request writes to it, if writing has a price."""

    @property
    def caches_long(self) -> bool:
        return self.cache in ("1h", "12h")


_UNKNOWN_BILLING = Billing()


def billing_of(model: Model) -> Billing:
    billing = getattr(model, "billing", None)
    return billing if isinstance(billing, Billing) else _UNKNOWN_BILLING
