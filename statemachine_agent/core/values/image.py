"""A picture in a message."""

from __future__ import annotations

import base64
import os
import re
from pathlib import Path

import attrs

MAX_BYTES = 3_750_000
"""The largest image that every vendor accepts: 5 MB once it is encoded as base64."""

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}


@attrs.frozen(repr=False)
class Image:
    """A PNG, JPEG, GIF or WebP picture, for a user's message or a tool's result.

    Other data is refused at once, because in the history it would make a vendor refuse every later
    request of the run.

    Raises:
        TypeError: `data` is not `bytes`.
        ValueError: It is in another format, or is larger than 3,750,000 bytes.
    """

    data: bytes
    """The contents of the image file."""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.data, bytes):
            kind = type(self.data).__name__
            raise TypeError(f"Image takes a file's bytes, not {kind}; use Image.from_file(path)")
        if len(self.data) > MAX_BYTES:
            raise ValueError(f"the image is larger than {MAX_BYTES:,} bytes; scale it down")
        if not self.media_type:
            raise ValueError("the image is not a PNG, JPEG, GIF or WebP file; convert it")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Image:
        """Read an image from a file.

        Args:
            path: The file. Its format is told from its contents, not from its name.

        Returns:
            The image.

        Raises:
            OSError: The file cannot be read.
            ValueError: It is not a PNG, JPEG, GIF or WebP file, or is too large.
        """
        with Path(path).open("rb") as file:
            return cls(file.read(MAX_BYTES + 1))

    @property
    def media_type(self) -> str:
        """The MIME type, such as `"image/png"`, as told from the first bytes."""
        return next((kind for kind, magic in _SIGNATURES.items() if re.match(magic, self.data)), "")

    @property
    def base64(self) -> str:
        """The bytes as base64 text."""
        return base64.b64encode(self.data).decode()

    @property
    def url(self) -> str:
        """The image as a data URL."""
        return f"data:{self.media_type};base64,{self.base64}"

    def __repr__(self) -> str:
        return f"<Image {self.media_type}, {len(self.data):,} bytes>"
