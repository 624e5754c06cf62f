"""An audit of real conversations agrees with a plain loop.

They are GPT-4o's, from tau-bench (https://github.com/sierra-research/tau-bench, MIT). They are not
in this repository. TAU_BENCH names a file of JSON lines, each an object with `messages`.
"""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from statemachine_agent.policy import USER, Fact, From, Policy, Require, audit

FILE = Path(
    os.environ.get("TAU_BENCH") or Path(__file__).parents[3] / "shared/tau-bench/airline.jsonl"
)
CHANGES = ["update_reservation_flights", "update_reservation_baggages", "cancel_reservation"]
FOR_A_USER = ["book_reservation", "send_certificate"]
A_DAY_AGO = "2024-05-14T15:00:00"


@dataclass
class Booking:
    user_id: str
    cabin: str
    insurance: str
    created_at: str
    flights: list[dict]


def may_be_cancelled(booking: Booking) -> bool:
    return (
        booking.cabin == "business" or booking.insurance == "yes" or booking.created_at >= A_DAY_AGO
    )


def keeps_the_cheapest_fares_flights(booking: Booking, flights: list[dict]) -> bool:
    legs = [[(f["flight_number"], f["date"]) for f in each] for each in (booking.flights, flights)]
    return booking.cabin != "basic_economy" or legs[0] == legs[1]


def has_one_voucher_at_most(payment_methods: list[dict]) -> bool:
    return sum(each["payment_id"].startswith("certificate") for each in payment_methods) <= 1


customer = Fact("customer", "get_user_details", per="user_id")
known = Fact("known", "get_user_details")
booking = Fact(
    "booking",
    ["get_reservation_details", "book_reservation", *CHANGES[:2]],
    per="reservation_id",
    until="cancel_reservation",
)
RULES = {
    "made up": Require("get_user_details", From("user_id", USER)),
    "stranger": Require(FOR_A_USER, customer),
    "unseen": Require(CHANGES, booking),
    "nobody": Require(CHANGES, known),
    "cancel": Require("cancel_reservation", booking, may_be_cancelled),
    "fare": Require("update_reservation_flights", booking, keeps_the_cheapest_fares_flights),
    "vouchers": Require("book_reservation", has_one_voucher_at_most),
}


def by_a_plain_loop(messages):
    said, customers, bookings = "", set(), {}
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if message["role"] == "user":
            said += message["content"] + "\n"
        for made in message.get("tool_calls") or ():
            name, given = made["function"]["name"], json.loads(made["function"]["arguments"])
            seen = bookings.get(given.get("reservation_id"))
            if name == "cancel_reservation":
                bookings.pop(given["reservation_id"], None)
            if following["content"].startswith("Error"):
                continue
            if rule := first_broken(name, given, said, customers, seen):
                yield name, given, RULES[rule]
            if name == "get_user_details":
                customers.add(given["user_id"])
            if name in ("get_reservation_details", "book_reservation", *CHANGES[:2]):
                result = json.loads(following["content"])
                bookings[result["reservation_id"]] = result


def first_broken(name, given, said, customers, seen):
    if name == "get_user_details" and given["user_id"] not in re.findall(r"\w+(?:@\w+)?", said):
        return "made up"
    if name in FOR_A_USER and given["user_id"] not in customers:
        return "stranger"
    if name in CHANGES and not (seen and customers):
        return "nobody" if seen else "unseen"
    if name == "cancel_reservation" and seen["cabin"] != "business":
        return "cancel" if seen["insurance"] == "no" and seen["created_at"] < A_DAY_AGO else None
    if name == "update_reservation_flights" and seen["cabin"] == "basic_economy":
        old, new = ([f["flight_number"] + f["date"] for f in x["flights"]] for x in (seen, given))
        return "fare" if old != new else None
    if name == "book_reservation":
        return "vouchers" if json.dumps(given["payment_methods"]).count("certificate") > 1 else None
    return None


@pytest.mark.skipif(not FILE.exists(), reason="TAU_BENCH names no file of conversations")
def test_the_audit_agrees_with_a_plain_loop_call_for_call():
    policy, flagged = Policy(*RULES.values()), []
    for line in FILE.read_text().splitlines():
        messages = json.loads(line)["messages"]
        found = audit(policy, messages, failed=lambda text: text.startswith("Error"))
        assert [(f.call.name, f.call.arguments, f.rule) for f in found] == [
            *by_a_plain_loop(messages)
        ]
        flagged += [each.rule for each in found]
    assert len(set(flagged)) >= 3
