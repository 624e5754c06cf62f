"""Reads the size of an image from its header, which needs no imaging library."""

from __future__ import annotations

import struct

_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def longest_side(data: bytes) -> int:
    """In pixels, for a PNG, JPEG, GIF or WebP file; or 0, if its header is damaged."""
    try:
        return max(_sides(data))
    except struct.error:
        return 0


def _sides(data: bytes) -> tuple[int, ...]:
    if data.startswith(b"\x89PNG"):
        return struct.unpack_from(">II", data, 16) if data[12:16] == b"IHDR" else (0,)
    if data.startswith(b"GIF8"):
        return struct.unpack_from("<HH", data, 6)
    if data.startswith(b"\xff\xd8"):
        place = 2
        while (segment := struct.unpack_from(">BH", data, place + 1))[0] not in _JPEG_FRAMES:
            place += 1 if segment[0] == 0xFF else 2 + segment[1]
        return struct.unpack_from(">HH", data, place + 5)
    if data[12:16] == b"VP8X":
        return tuple(1 + int.from_bytes(data[at : at + 3], "little") for at in (24, 27))
    if data[12:16] == b"VP8L":
        [bits] = struct.unpack_from("<I", data, 21)
        return 1 + (bits & 0x3FFF), 1 + (bits >> 14 & 0x3FFF)
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
