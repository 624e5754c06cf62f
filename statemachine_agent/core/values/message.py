"""The transcript: messages, and the tool calls in them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import attrs

from ..pickling import unpickle
from .image import Image
from .story import Story

Role = Literal["user", "assistant", "tool"]
if TYPE_CHECKING:
    # A user's check only sees calls whose arguments are a valid dict. `Any` in place of `str` lets
    # it index them without a cast.
    Arguments: TypeAlias = dict[str, Any] | Any
else:
    Arguments = dict[str, Any] | str


class Value:
    """The base of the frozen attrs classes that have `replace`.

    Its subclasses set `slots=False`, which makes them faster to build.
    """

    __slots__ = ()
    __setstate__ = unpickle

    def replace(self, **changes: Any) -> Self:
        """Make a changed copy.

        Args:
            **changes: New values, by field name.

        Returns:
            A copy with those fields changed and all others kept.

        Raises:
            TypeError: A name is not a field.
        """
        return type(self)(**(self.__dict__ | changes))


@attrs.frozen(slots=False)
class ToolCall(Value):
    """A model's request to run a tool."""

    id: str
    """Pairs the call with its result. An id that is empty or repeated in its reply is replaced."""
    name: str
    """The name of the tool."""
    arguments: Arguments = attrs.Factory(dict)
    """The arguments by name, or the model's raw text if that was not a usable JSON object."""
    vendor: dict[str, Any] | None = attrs.field(default=None, kw_only=True, repr=False)
    """Data that the vendor wants back unchanged with this call, as in `Message.vendor`."""

    def result(
        self, content: str, *, is_error: bool = False, images: Iterable[Image] = ()
    ) -> Message:
        """Make the message that answers this call.

        Args:
            content: The text of the result.
            is_error: Whether the call failed.
            images: Pictures to send with the text.

        Returns:
            A message with the role `"tool"` and this call's id.
        """
        return Message("tool", content, (), self.id, is_error, images=images)


if TYPE_CHECKING:

    def as_calls(calls: Iterable[ToolCall]) -> tuple[ToolCall, ...]: ...

    def _as_images(images: Iterable[Image]) -> tuple[Image, ...]: ...

else:
    as_calls = _as_images = tuple


@attrs.frozen(slots=False)
class Message(Value):
    """One entry of the transcript.

    Raises:
        ValueError: `role` is not one of the three roles.
        TypeError: `content` is not text, or `images` holds something other than an `Image` or is on
            an assistant's message.
    """

    role: Role
    """Who it is from: `"user"`, `"assistant"` or `"tool"`. A system prompt is not a message."""
    content: str = ""
    """The text, which may be empty."""
    tool_calls: tuple[ToolCall, ...] = attrs.field(default=(), converter=as_calls)
    """The calls that an assistant's message makes."""
    tool_call_id: str | None = None
    """In a tool's message, the id of the call that it answers."""
    is_error: bool = False
    """In a tool's message, whether the call failed or was refused."""
    images: tuple[Image, ...] = attrs.field(default=(), converter=_as_images, kw_only=True)
    """The pictures in a user's or a tool's message."""
    vendor: dict[str, Any] | None = attrs.field(default=None, kw_only=True, repr=False)
    """Data that a vendor wants back unchanged, such as signed thinking.

    It is JSON, keyed by the adapter that wrote it. Edit a message with `replace` to keep it.
    """
    story: Story | None = attrs.field(default=None, kw_only=True, repr=False, eq=False)
    """How it came about, if that is not as it reads. The machine sets it, and `==` ignores it."""

    def __attrs_post_init__(self) -> None:
        if self.role not in ("user", "assistant", "tool"):
            raise ValueError(
                f"a message's role is 'user', 'assistant' or 'tool', not {self.role!r}; "
                "a system prompt goes in Agent(system=...)"
            )
        if not isinstance(self.content, str):
            raise TypeError(f"a message's content is text, not {type(self.content).__name__}")
        for image in self.images:
            if self.role == "assistant" or not isinstance(image, Image):
                raise TypeError("images= takes Image objects, on a user's or a tool's message")
