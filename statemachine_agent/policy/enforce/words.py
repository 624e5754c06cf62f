"""Where a word or a number begins and ends in a text, for `From`."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Scripts that put no space before a foreign word: Thai, Lao, Burmese, Khmer, and those of CJK."""
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_PIECE = re.compile(rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}]+")
_JOINERS = ".@+/:-_"
"""A letter or a digit beyond one of these is part of the same word, as in "ann.lee"."""
_JOINERS_OF_AN_ADDRESS = _JOINERS + "'\u2019%=&~"

_GROUPING = "'\u2019\u00a0\u2009\u202f"
_DIGITS = re.compile(rf"\d+(?:[.,{_GROUPING}]\d+)*")
_FORMS = [
    re.compile(rf"(?P<whole>{whole})(?:{point}(?P<fraction>\d+))?")
    for whole, point in [
        (r"\d+", r"\."),  # 1250.50
        (r"\d{1,3}(?:,\d{2,3})*,\d{3}", r"\."),  # 1,250.50, and in India 1,25,000
        (rf"\d{{1,3}}(?:[{_GROUPING}]\d{{3}})+", "[.,]"),  # 1'250.50
        (r"\d{1,3}(?:\.\d{3})+", ","),  # 1.250,50
        (r"\d+", r",(?=\d{1,2}$)"),  # 12,50
    ]
]
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?")


def pieces_of(text: str) -> list[str]:
    """The runs of letters and digits. A text has a word only if it has all the word's pieces."""
    return _PIECE.findall(text)


def as_number(word: str) -> Decimal | None:
    """The number that a word is. "007" is a name, and no number."""
    return Decimal(word) if _PLAIN_NUMBER.fullmatch(word) else None


def numbers_in(text: str, is_strict: bool = True) -> set[Decimal]:
    """The numbers that stand by themselves in a text, however they are written."""
    found = set()
    for digits in _DIGITS.finditer(text):
        number, (start, end) = _value_of(digits[0]), digits.span()
        if number is None or (is_strict and not _stands_alone(text, start, end, _JOINERS)):
            continue
        found.add(-number if _has_minus_sign(text, start) else number)
        if not is_strict:
            found.add(number)
    return found


def has_word(text: str, word: str, is_strict: bool = True) -> bool:
    """Whether `text` has `word` as a whole. "ann" is no whole word of "joann" or "ann.lee".

    Unless it `is_strict`, only a letter or a digit right beside the word counts against it.
    """
    joiners = (_JOINERS_OF_AN_ADDRESS if "@" in word else _JOINERS) if is_strict else ""
    start = text.find(word) if word.strip() else -1
    while start >= 0:
        end = start + len(word)
        if _stands_alone(text, start, end, joiners) and not (
            is_strict and _splits_a_number(text, start, end)
        ):
            return True
        start = text.find(word, start + 1)
    return False


def _stands_alone(text: str, start: int, end: int, joiners: str) -> bool:
    before, after = text[max(0, start - 9) : start][::-1], text[end : end + 9]
    if _has_a_leading_sign(text[start], before):
        return False
    is_after_a_label = before[:1] == ":" and before[1:2].isalpha()  # As in "zip:19122".
    return not _goes_on(text[end - 1], after, joiners) and (
        is_after_a_label or not _goes_on(text[start], before, joiners)
    )


def _has_a_leading_sign(first: str, before: str) -> bool:
    """Whether it only ends a fraction such as ".50", or a path such as "~/tmp" or "../tmp"."""
    if first.isdigit():
        return before[:1] == "." and before[1:2] in ("", " ", "$", "€", "£", "-")
    return first == "/" and before[:1] in (".", "~")


def _goes_on(edge: str, outward: str, joiners: str) -> bool:
    """Whether these characters, read away from a word's `edge`, make it part of a longer one."""
    if outward and outward[0] in joiners:
        outward = outward[1:].lstrip("_") if outward[0] == "_" else outward[1:]
    if not (nearest := outward[:1]):
        return False
    if bool(_IS_UNSPACED.match(nearest)) != bool(_IS_UNSPACED.match(edge)):
        return edge.isdigit() and nearest.isnumeric()  # Such as the sign for ten thousand.
    return nearest.isalnum() or unicodedata.category(nearest)[0] == "M"


def _splits_a_number(text: str, start: int, end: int) -> bool:
    """Whether the word is only a part of a number, as 250 is of "1,250" and of "-250"."""
    if as_number(text[start:end]) and _has_minus_sign(text, start):
        return True
    offset = max(0, start - 40)
    for digits in _DIGITS.finditer(text[offset : end + 40]):
        first, last = digits.start() + offset, digits.end() + offset
        if (first < start < last or first < end < last) and _value_of(digits[0]) is not None:
            return True
    return False


def _has_minus_sign(text: str, start: int) -> bool:
    return text[start - 1 : start] in ("-", "\u2212") and not text[start - 2 : start - 1].isalnum()


def _value_of(digits: str) -> Decimal | None:
    """None if it is no one number, as "1,2,3" and "007" are not."""
    parts = next(filter(None, (form.fullmatch(digits) for form in _FORMS)), None)
    if parts is None or len(digits) > 200:
        return None
    whole = "".join(filter(str.isdecimal, parts["whole"]))
    if len(whole) > 1 and int(whole[0]) == 0:
        return None
    return Decimal(f"{whole}.{parts['fraction'] or 0}")
