from __future__ import annotations

import dataclasses
import datetime as dt
import enum
import os
import uuid
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Optional,
    TypedDict,
    TypeVar,
)

import attrs
import msgspec
import pydantic
import pytest

from statemachine_agent import Context, Tool, ToolError

if TYPE_CHECKING:
    from fractions import Fraction


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    where: Path | None = None


@attrs.define
class Circle:
    _radius: float
    tags: list[str] = attrs.Factory(list)


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1)


class Pet(pydantic.BaseModel):
    owner: Owner
    born: dt.date | None = None


class Query(TypedDict):
    text: str
    since: NotRequired[dt.date]


class Pair(NamedTuple):
    left: int
    right: int = 0


class Item(msgspec.Struct):
    size: int


@dataclasses.dataclass
class Tree:
    children: list[Tree]


@dataclasses.dataclass
class Scene:
    shapes: list[Point | Circle]


T = TypeVar("T")


@dataclasses.dataclass
class Box(Generic[T]):
    item: T
    rest: Box[T] | None = None


@dataclasses.dataclass
class Seeded:
    seed: dataclasses.InitVar[int]
    value: int = dataclasses.field(init=False)

    def __post_init__(self, seed):
        self.value = 2 * seed


UserId = NewType("UserId", int)
ID = uuid.UUID(int=1)
DAY = dt.date(2026, 1, 2)


def taking(kind):
    def function(value):
        return value

    function.__annotations__ = {"value": kind}
    return Tool(function)


@pytest.mark.parametrize(
    ("kind", "given", "built", "wrong"),
    [
        (int, 3.0, 3, "3"),
        (float, 3, 3.0, True),
        (bool, False, False, 0),
        (str, "x", "x", 1),
        (int | None, None, None, "x"),
        (Optional[str], "x", "x", 1),  # noqa: UP045
        (int | str, "1", "1", 1.5),
        (int | float, 1.5, 1.5, None),
        (Literal["a", "b"], "b", "b", "c"),
        (Literal[1, True, None], True, True, 2),
        (Colour, "red", Colour.RED, "RED"),
        (Colour | int, "red", Colour.RED, "blue"),
        (list[int], [1], [1], ["1"]),
        (list, [1, "x"], [1, "x"], {}),
        (Sequence[Path], ["a"], [Path("a")], "a"),
        (set[int], [1, 1], {1}, 1),
        (frozenset[str], ["a"], frozenset("a"), [1]),
        (tuple[int, ...], [1, 2], (1, 2), [None]),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (dict[str, int], {"a": 1}, {"a": 1}, {"a": "x"}),
        (Mapping[int, Colour], {"1": "red"}, {1: Colour.RED}, {"x": "red"}),
        (OrderedDict[str, int], {"a": 1}, OrderedDict(a=1), {"a": "x"}),
        (dict[str, Any], {"a": [None]}, {"a": [None]}, []),
        (list[int] | list[str], ["a"], ["a"], [1, "a"]),
        (Point, {"x": 1, "where": "a"}, Point(1, Path("a")), {"x": 1, "y": 2}),
        (Circle, {"radius": 1}, Circle(1.0), {}),
        (Point | Circle, {"radius": 2}, Circle(2.0), {"z": 1}),
        (Scene, {"shapes": [{"x": 1}]}, Scene([Point(1)]), {"shapes": [{}]}),
        (Tree | None, {"children": [{"children": []}]}, Tree([Tree([])]), {"children": [1]}),
        (Pet, {"owner": {"name": "A"}}, Pet(owner=Owner(name="A")), {"owner": {"name": ""}}),
        (list[Pet | Owner], [{"name": "A"}], [Owner(name="A")], [{}]),
        (Query, {"text": "a", "since": "2026-01-02"}, {"text": "a", "since": DAY}, {}),
        (Query, {"text": "a"}, {"text": "a"}, {"text": "a", "since": "soon"}),
        (Pair, {"left": 1}, Pair(1), {"right": 1}),
        (Item, {"size": 1}, Item(1), {"size": "big"}),
        (UserId, 7, 7, "7"),
        (Annotated[int, msgspec.Meta(ge=1)], 1, 1, 0),
        (Annotated[int | None, pydantic.Field(lt=5)], 4, 4, 5),
        (Annotated[list[int], pydantic.Field(max_length=1)], [1], [1], [1, 2]),
        (Annotated[str, pydantic.Field(pattern="^a")], "ab", "ab", "b"),
        (Annotated[Decimal, pydantic.Field(gt=0)], "1", Decimal(1), "-5"),
        (Annotated[dt.date, pydantic.Field(ge=DAY)], "2026-01-02", DAY, "2001-01-01"),
        (Annotated[str, pydantic.AfterValidator(lambda s: str(int(s)))], "07", "7", "x"),
        (Annotated[Circle, pydantic.Field(description="Round.")], {"radius": 1}, Circle(1.0), {}),
        (pydantic.FilePath, __file__, Path(__file__), "missing"),
        (
            Annotated[dt.datetime, msgspec.Meta(tz=True)],
            "2026-01-02T00:00:00Z",
            dt.datetime(2026, 1, 2, tzinfo=dt.UTC),
            "2026-01-02T00:00:00",
        ),
        (Box[Point], {"item": {"x": 1}}, Box(Point(1)), {"item": "no"}),
        (
            Box[int],
            {"item": 1, "rest": {"item": 2}},
            Box(1, Box(2)),
            {"item": 1, "rest": {"item": ""}},
        ),
        (Box[Box[int]], {"item": {"item": 1}}, Box(Box(1)), {"item": {"item": "no"}}),
        (Seeded, {"seed": 2}, Seeded(2), {}),
        (os.PathLike, "a", Path("a"), 1),
        (pydantic.PositiveInt, 1, 1, 0),
        (pydantic.HttpUrl, "http://a.test/", pydantic.HttpUrl("http://a.test/"), "a"),
        (dt.date, "2026-01-02", DAY, "2026-13-01"),
        (dt.datetime, "2026-01-02T03:04:05", dt.datetime(2026, 1, 2, 3, 4, 5), "noon"),
        (dt.time, "03:04:00", dt.time(3, 4), "25:00:00"),
        (dt.timedelta, "PT90S", dt.timedelta(seconds=90), "soon"),
        (dt.date | str, "soon", "soon", 1),
        (dt.date | str, "2026-01-02", DAY, None),
        (Path, "a/b", Path("a/b"), 1),
        (str | Path, "a", "a", 1),
        (uuid.UUID, str(ID), ID, "x"),
        (Decimal, "1.10", Decimal("1.10"), "x"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_annotation_builds_its_type_and_refuses_another(kind, given, built, wrong):
    tool = taking(kind)
    value = tool.validate({"value": given})["value"]
    assert (value, type(value)) == (built, type(built))
    with pytest.raises(ToolError, match="Invalid arguments for function"):
        tool.validate({"value": wrong})


def test_annotated_text_and_fields_describe_a_parameter():
    for note in ("How many.", pydantic.Field(description="How many.")):
        schema = taking(Annotated[int, note]).schema.parameters["properties"]["value"]
        assert schema == {"type": "integer", "description": "How many."}


def test_postponed_annotations_may_name_local_classes_and_types_that_only_a_checker_knows():
    @dataclasses.dataclass
    class Inner:
        colour: Colour

    @dataclasses.dataclass
    class Local:
        inner: Inner

    def paint(context: Context[Fraction], thing: Local) -> Fraction: ...

    built = Tool(paint).validate({"thing": {"inner": {"colour": "red"}}})
    assert built == {"thing": Local(Inner(Colour.RED))}


def test_two_classes_of_one_name_keep_their_own_schemas():
    other = pydantic.create_model(
        "Other", owner=(pydantic.create_model("Owner", age=(int, ...)), ...)
    )
    tool = taking(tuple[Pet, other])
    pet, second = tool.validate({"value": [{"owner": {"name": "A"}}, {"owner": {"age": 3}}]})[
        "value"
    ]
    assert (pet.owner.name, second.owner.age) == ("A", 3)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("Fraction", "name 'Fraction' is not defined"), (list[pytest.Item], "Item has no JSON form")],
)
def test_an_annotation_that_cannot_work_is_refused_with_the_fix(kind, message):
    with pytest.raises(TypeError, match=f"tool 'function': parameter 'value': {message}.*schema="):
        taking(kind)
