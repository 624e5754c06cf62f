"""A bad call is mended or explained."""

from dataclasses import dataclass
from typing import Literal

import pytest

from statemachine_agent import ToolCall, tool
from statemachine_agent.middleware import Approval, Lenient
from statemachine_agent.testing import call, fire, replay

from ..cast import agent, errors, results


@dataclass
class Page:
    size: int = 10


def find(
    most: int = 10,
    exact: bool = True,
    name: str = "",
    ids: list[int] | None = None,
    page: Page | None = None,
    level: Literal[1, 2] = 1,
    share: float = 0,
) -> None: ...


def read(arguments):
    found = tool(find)
    return found.validate(found.mend(arguments, lenient=True))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            {"most": "250", "exact": "False", "share": "0.5"},
            {"most": 250, "exact": False, "share": 0.5},
        ),
        ({"ids": '["1", 2]', "page": {"size": "3"}}, {"ids": [1, 2], "page": Page(3)}),
        ({"ids": "null", "level": "2", "most": None}, {"ids": None, "level": 2}),
        ({"name": 12, "most": "1"}, {"name": "12", "most": 1}),
        ({"name": "12", "most": "1"}, {"name": "12", "most": 1}),
        ('```json\n{"most": 1}\n```', {"most": 1}),
        ('"{\\"most\\": 1}"', {"most": 1}),
        ("{'exact': False,}", {"exact": False}),
        ('{"name": "a\nb"}', {"name": "a\nb"}),
    ],
)
def test_what_has_one_reading_is_read(given, expected):
    assert read(given) == expected


@pytest.mark.parametrize("value", ["1,000", "2.5", "007", "true", "", "NaN", "1 2", "ten"])
def test_what_has_none_is_still_refused(value):
    run = fire(agent(tools=[find], middleware=[Lenient()]), "dispatch", call("find", most=value))
    assert results(run)[0].startswith("Invalid arguments for find: most:")


def test_a_gate_sees_what_will_run_wherever_it_stands_and_the_run_replays():
    seen = []
    gate = Approval(when=lambda made: seen.append(made.arguments))
    lenient = agent(
        call("functions.Find", most="250"), "Done.", tools=[find], middleware=[gate, Lenient()]
    )
    run = lenient.run("Go.")
    assert (seen, errors(run)) == ([{"most": 250}], [False])
    assert run.messages[1].tool_calls[0].arguments == {"most": "250"}
    assert replay(lenient, run)


def test_a_null_for_a_parameter_with_a_default_is_that_default_with_no_middleware():
    def most(limit: int = 10, page: Page = Page()) -> int:  # noqa: B008
        return limit + page.size

    run = agent(call("most", limit=None, page={"size": None}), "Done.", tools=[most]).run("Go.")
    assert (results(run), run.calls()[0].call.arguments) == (["20"], {"page": {}})
    assert "null is not of type" in results(fire(agent(), "dispatch", call("add", a=None, b=1)))[0]


def test_an_error_says_where():
    def told(arguments):
        return results(fire(agent(tools=[find]), "dispatch", ToolCall("1", "find", arguments)))[0]

    assert "at character 12" in told('{"most": 1 "exact": true}')
    assert "page.size:" in told({"page": {"size": "x"}})


@pytest.mark.parametrize(
    "parameters",
    [
        "Args:\n    a: The first,\n        in metres.",
        "Parameters\n----------\na : int\n    The first, in metres.",
        ":param a: The first,\n    in metres.",
    ],
)
def test_the_model_sees_all_of_a_docstring_but_its_parameters(parameters):
    def cut(a: int) -> int: ...

    cut.__doc__ = f"Cut.\n\n{parameters}\n\nReturns:\n    The rest.\n\nWarning:\n    It is final."
    description = tool(cut).schema.description
    assert description == "Cut.\n\nReturns:\n    The rest.\n\nWarning:\n    It is final."


@dataclass
class Update:
    kind: Literal["update"]
    due: str | None = "kept"
    tries: int = 3


@dataclass
class Create:
    kind: Literal["create"]
    due: int = 0


def test_a_value_that_is_valid_for_the_member_that_is_meant_is_never_changed():
    def save(change: Update | Create, stock: dict[str, int] | None = None) -> None: ...

    saving = tool(save)
    cleared = {"change": {"kind": "update", "due": None, "tries": None}}
    assert saving.validate(cleared) == {"change": Update("update", None)}
    texts = {"change": {"kind": "update", "due": "3.0", "tries": "5"}}
    assert saving.validate(saving.mend(texts, lenient=True)) == {
        "change": Update("update", "3.0", 5)
    }
    assert saving.mend(in_a_map := cleared | {"stock": {"pears": None}}) is in_a_map


def test_a_list_of_parameters_that_cannot_be_read_stays_in_the_description():
    def visit(city: str) -> None:
        """Visit.

        Args:
            city - its name
        """

    assert "city - its name" in tool(visit).schema.description
