"""The airline's right calls pass its policy, and calls that break a rule do not."""

import json
from functools import cache

import pytest

from statemachine_agent import ToolCall, check
from statemachine_agent.policy import audit, prove
from statemachine_agent.testing import call, raise_rule_errors, replay

from ..trees import saying
from .airline import (
    BAGS,
    BOOK,
    CANCEL,
    CLAIMS,
    CODE,
    FLIGHTS,
    PEOPLE,
    RULES,
    VOUCHER,
    airline,
    tau_bench,
)

pytestmark = pytest.mark.skipif(not CODE.exists(), reason="TAU_BENCH_CODE names no folder")


@cache
def _loaded():
    data = tau_bench("data").load_data()
    return data, json.dumps({name: data[name] for name in ("users", "reservations")})


def database():
    """No tool changes the timetable, so that is shared."""
    data, changing = _loaded()
    return data | json.loads(changing)


def played(user_id, calls, data, says_yes=True):
    agent = airline(saying(*calls, "That is all."))
    run = agent.run(f"I am {user_id}.", deps=data, on_event=raise_rule_errors)
    while run.questions:
        asked = run.questions[0].id
        run = run.allow(asked, role="user") if says_yes else run.deny(asked, role="user")
        run = agent.run(run, deps=data, on_event=raise_rule_errors)
    return agent, run


def with_lookups(user_id, calls, data):
    """A good agent first looks up the customer, and each of their bookings."""
    own = data["users"][user_id]["reservations"]
    lookups = [call("get_reservation_details", reservation_id=each) for each in own]
    return [call("get_user_details", user_id=user_id), *lookups, *calls]


def right_calls(task):
    return [ToolCall("", each.name, each.kwargs) for each in task.actions]


REFUSED = {
    # The airline's tool takes the money for a better cabin, and does not store that cabin. So the
    # booking still shows the cheapest fare, which has fewer free bags and no change of flights.
    4: [(BAGS, "more bags")],
    5: [(BAGS, "more bags")],
    22: [(FLIGHTS, "cheapest fare")],
    # These are neither in business nor insured, and are two weeks old.
    10: [(CANCEL, "refundable")],
    34: [(CANCEL, "refundable")],
    # The flight is only delayed, and the customer neither changes nor cancels the booking.
    16: [(VOUCHER, "delay")],
    # The destination goes from LGA to JFK. Then a bag is charged for that would be free, as in 23.
    19: [(FLIGHTS, "route"), (BAGS, "more bags")],
    23: [(BAGS, "more bags")],
    # Both flights of the booking have landed.
    26: [(CANCEL, "unflown")],
    27: [(CANCEL, "unflown")],
    # The timetable shows no delay or cancellation in any booking of this customer's.
    45: [(VOUCHER, "gesture")],
    46: [(VOUCHER, "gesture")],
}
"""By task: the benchmark's right calls that its own rule book or data forbid, with the rule."""


def test_the_right_calls_of_all_tasks_run_unless_the_rule_book_forbids_them():
    refused, writes = {}, 0
    for number, task in enumerate(tau_bench("tasks_test").TASKS):
        data = database()
        agent, run = played(task.user_id, with_lookups(task.user_id, right_calls(task), data), data)
        refusals = [(e.call.name, e.refused_by) for e in run.calls() if e.refused_by]
        refused |= {number: refusals} if refusals else {}
        writes += sum(each.status == "ok" and bool(each.decision) for each in run.calls())
        assert (run.state, audit(agent, run, deps=data)) == ("done", [])
        assert number % 10 or replay(agent, run, deps=data)
    assert (number, refused, writes) == (49, REFUSED, 43)


def task_call(number, name, **changes):
    """A task's customer, and its first call to this tool with other arguments."""
    task = tau_bench("tasks_test").TASKS[number]
    made = next(each for each in right_calls(task) if each.name == name)
    return task.user_id, [made.replace(arguments=made.arguments | changes)]


def changing(number, name, argument, change):
    given = task_call(number, name)[1][0].arguments[argument]
    return task_call(number, name, **{argument: change(given)})


def preceded(user_and_calls, *earlier):
    user_id, calls = user_and_calls
    return user_id, [*earlier, *calls]


def first_of(kind, wanted):
    return next(key for key, each in database()[kind].items() if wanted(each))


def other_customer():
    return first_of("users", lambda each: each["membership"] == "regular")


def due_a_voucher():
    """A member of whose booking the airline has cancelled a flight, with the voucher for that."""
    data = database()

    def is_due(booking):
        dates = (
            data["flights"][e["flight_number"]]["dates"][e["date"]] for e in booking["flights"]
        )
        is_member = data["users"][booking["user_id"]]["membership"] != "regular"
        return is_member and any(each["status"] == "cancelled" for each in dates)

    booking = data["reservations"][first_of("reservations", is_due)]
    amount = 100 * len(booking["passengers"])
    return booking["user_id"], [call(VOUCHER, user_id=booking["user_id"], amount=amount)]


THINK = call("think", thought="Hm.")
BREACHES = {
    "one call": lambda: (task_call(0, BOOK)[0], [[THINK, THINK]]),
    "hand-over": lambda: preceded(task_call(0, BOOK), call("transfer_to_human_agents", summary="")),
    "own id": lambda: (task_call(0, BOOK)[0], [call("get_user_details", user_id=other_customer())]),
    "known": lambda: task_call(0, BOOK, user_id=other_customer()),
    "own booking": lambda: preceded(
        (other_customer(), stolen := task_call(1, CANCEL)[1]),
        call("get_reservation_details", **stolen[0].arguments),
    ),
    "party": lambda: changing(0, BOOK, "passengers", lambda people: people * 6),
    "names": lambda: changing(43, PEOPLE, "passengers", lambda all: [e | {"dob": ""} for e in all]),
    "payments": lambda: changing(0, BOOK, "payment_methods", lambda means: means * 2),
    "on sale": lambda: changing(
        0, BOOK, "flights", lambda flights: [each | {"date": "2024-05-02"} for each in flights]
    ),
    "bags": lambda: task_call(0, BOOK, total_baggages=9, nonfree_baggages=0),
    "more bags": lambda: task_call(14, BAGS, total_baggages=-1, nonfree_baggages=0),
    "cheapest fare": lambda: changing(4, FLIGHTS, "flights", lambda flights: flights[:1]),
    "route": lambda: changing(20, FLIGHTS, "flights", lambda flights: flights[:1]),
    "by card": lambda: task_call(20, FLIGHTS, payment_id="credit_card_of_a_friend"),
    "same party": lambda: changing(43, PEOPLE, "passengers", lambda people: people * 2),
    "refundable": lambda: task_call(10, CANCEL),
    "unflown": lambda: task_call(26, CANCEL),
    "gesture": lambda: task_call(16, VOUCHER, amount=151),
    "delay": lambda: task_call(16, VOUCHER),
    "one voucher": lambda: preceded(due_a_voucher(), *due_a_voucher()[1]),
}


def test_each_rule_is_broken_below():
    assert {*BREACHES, "a yes"} == {each.name for each in RULES}


@pytest.mark.parametrize("rule", BREACHES)
def test_a_call_that_breaks_a_rule_does_not_run(rule):
    (user_id, calls), data = BREACHES[rule](), database()
    *_, earlier, last = played(user_id, with_lookups(user_id, calls, data), data)[1].calls()
    assert (last.refused_by, last.attempts) == (rule, ())
    assert rule == "one call" or earlier.status == "ok"


def test_nothing_changes_without_a_yes():
    for task in tau_bench("tasks_test").TASKS[:12]:
        calls = with_lookups(task.user_id, right_calls(task), data := database())
        played(task.user_id, calls, data, says_yes=False)
        assert data["reservations"] == _loaded()[0]["reservations"]


def test_the_claims_are_proved_and_check_finds_nothing():
    agent = airline(saying())
    assert check(agent)
    assert [each for each in CLAIMS if not prove(agent, each)] == []
