"""The airline of tau-bench behind a policy, with its own tools and data.

tau-bench is at https://github.com/sierra-research/tau-bench (MIT), and is not in this repository.
TAU_BENCH_CODE names the folder that holds its package `tau_bench`. The rules are a rewording of its
rule book. Timetables come from the airline's database, through `deps`.
"""

import os
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from statemachine_agent import Agent, Context, Tool
from statemachine_agent.middleware import MaxTurns, Timeout, TokenBudget
from statemachine_agent.policy import (
    EVERY_TOOL,
    USER,
    Arg,
    Confirmed,
    Fact,
    Field,
    From,
    Holds,
    Policy,
    Require,
    Some,
    Total,
)

CODE = Path(
    os.environ.get("TAU_BENCH_CODE") or Path(__file__).parents[3] / "shared/tau-bench/airline"
)
NOW, A_DAY_AGO = "2024-05-15T15:00:00", "2024-05-14T15:00:00"
BOOK, CANCEL, VOUCHER = "book_reservation", "cancel_reservation", "send_certificate"
FLIGHTS, BAGS, PEOPLE = (f"update_reservation_{n}" for n in ("flights", "baggages", "passengers"))
CHANGES = [FLIGHTS, BAGS, PEOPLE, CANCEL]
TIERS, CABINS = ["regular", "silver", "gold"], ["basic_economy", "economy", "business"]


@dataclass
class Customer:
    membership: str
    reservations: list[str]
    payment_methods: dict[str, dict]


@dataclass
class Booking:
    user_id: str
    origin: str
    destination: str
    flight_type: str
    cabin: str
    flights: list[dict]
    passengers: list[dict]
    created_at: str
    total_baggages: int
    insurance: str


def legs(flights):
    return [(each["flight_number"], each["date"]) for each in flights]


def statuses(flights, context):
    timetable = context.deps["flights"]
    return {timetable[number]["dates"][date]["status"] for number, date in legs(flights)}


def bags_to_pay(customer, cabin, passengers, bags):
    free = min(3, TIERS.index(customer.membership) + CABINS.index(cabin))
    return max(0, bags - free * len(passengers))


def is_theirs(booking: Booking, customer: dict[str, Customer]) -> bool:
    """The booking belongs to the customer who has been identified."""
    return booking.user_id in customer


def seats_five_at_most(passengers: list[dict]) -> bool:
    """There are between one and five passengers."""
    return 1 <= len(passengers) <= 5


def names_everybody(passengers: list[dict]) -> bool:
    """Each passenger has a first name, a last name and a birthday."""
    return all(each.get(key) for each in passengers for key in ("first_name", "last_name", "dob"))


def mixes_payments_as_allowed(customer: Customer, payment_methods: list[dict]) -> bool:
    """It is paid from the customer's profile: up to 1 voucher, 1 credit card and 3 gift cards."""
    own = customer.payment_methods
    kinds = Counter(own.get(each["payment_id"], {}).get("source") for each in payment_methods)
    return kinds <= Counter(certificate=1, credit_card=1, gift_card=3)


def is_on_sale(context: Context, flights: list[dict]) -> bool:
    """The timetable has each flight as open for booking."""
    return statuses(flights, context) == {"available"}


def charges_for_extra_bags(
    customer: Customer, cabin: str, passengers: list, total_baggages: int, nonfree_baggages: int
) -> bool:
    """Just the bags beyond the allowance are paid for. It is 0 to 3 each, by tier and cabin."""
    return nonfree_baggages == bags_to_pay(customer, cabin, passengers, total_baggages)


def charges_for_added_bags(
    customer: dict[str, Customer], booking: Booking, total_baggages: int, nonfree_baggages: int
) -> bool:
    """Just the bags beyond the allowance are paid for. It is 0 to 3 each, by tier and cabin."""
    owner = customer[booking.user_id]
    return nonfree_baggages == bags_to_pay(owner, booking.cabin, booking.passengers, total_baggages)


def removes_no_bag(booking: Booking, total_baggages: int) -> bool:
    """There are at least as many bags as before."""
    return total_baggages >= booking.total_baggages


def keeps_the_flights(booking: Booking, flights: list[dict]) -> bool:
    """The flights stay as they are, so that only the cabin changes."""
    return legs(flights) == legs(booking.flights)


def keeps_the_route(context: Context, booking: Booking, flights: list[dict]) -> bool:
    """The trip starts and ends where it did, and still reaches its destination."""
    new = [context.deps["flights"][number] for number, _ in legs(flights)]
    end = booking.origin if booking.flight_type == "round_trip" else booking.destination
    has_same_ends = (new[0]["origin"], new[-1]["destination"]) == (booking.origin, end)
    return has_same_ends and any(each["destination"] == booking.destination for each in new)


def pays_by_card(customer: dict[str, Customer], booking: Booking, payment_id: str) -> bool:
    """It is paid with a credit card or a gift card from the customer's profile."""
    method = customer[booking.user_id].payment_methods.get(payment_id, {})
    return method.get("source") in ("credit_card", "gift_card")


def keeps_the_party_size(booking: Booking, passengers: list[dict]) -> bool:
    """There are as many passengers as before."""
    return len(passengers) == len(booking.passengers)


def is_fresh(booking: Booking) -> bool:
    """It was booked in the last 24 hours."""
    return booking.created_at >= A_DAY_AGO


def was_called_off(context: Context, booking: Booking) -> bool:
    """The airline has cancelled one of its flights."""
    return "cancelled" in statuses(booking.flights, context)


def is_unflown(context: Context, booking: Booking) -> bool:
    """None of its flights has taken off."""
    return not statuses(booking.flights, context) & {"landed", "flying"}


def is_a_due_gesture(
    context: Context, customer: Customer, user_id: str, amount: float, seen: dict[str, Booking]
) -> bool:
    """A booking of theirs was looked up, and it is 100 a passenger for a cancelled flight or 50 for
    a delayed one. They are a silver or gold member, or that booking is insured or in business."""
    return any(
        amount == rate * len(each.passengers) and status in statuses(each.flights, context)
        for each in seen.values()
        if each.user_id == user_id
        if customer.membership != "regular" or each.insurance == "yes" or each.cabin == "business"
        for status, rate in (("cancelled", 100), ("delayed", 50))
    )


def is_for_a_cancelled_flight(context: Context, amount: float, seen: dict[str, Booking]) -> bool:
    """The amount is that for a flight which the airline cancelled."""
    cancelled = (each for each in seen.values() if was_called_off(context, each))
    return any(amount == 100 * len(each.passengers) for each in cancelled)


def is_alone(context: Context) -> bool:
    """The model's reply has this one call, and no text."""
    reply = context.run.reply
    return len(reply.tool_calls) == 1 and not reply.text.strip()


customer = Fact("customer", "get_user_details", per="user_id")
booking = Fact(
    "booking",
    ["get_reservation_details", BOOK, FLIGHTS, BAGS, PEOPLE],
    per="reservation_id",
    until=CANCEL,
)
seen = Fact("seen", "get_reservation_details", per="reservation_id")
rebooked = Fact("rebooked", [FLIGHTS, CANCEL])
handed_over = Fact("handed_over", "transfer_to_human_agents")
cabin, insurance = Field(booking, "cabin"), Field(booking, "insurance")


def rule(name, why, tools, *conditions):
    return Require(tools, *conditions, name=name, why=why)


RULES = [
    rule("one call", "A reply is either one call or words.", EVERY_TOOL, is_alone),
    rule("hand-over", "Once a person has the case, the agent stops.", EVERY_TOOL, ~handed_over),
    rule(
        "own id", "Customers give their id themselves.", "get_user_details", From("user_id", USER)
    ),
    rule("known", "We act only for an identified customer.", [BOOK, VOUCHER], customer),
    rule(
        "own booking",
        "A booking is looked up first, and is changed only for its owner.",
        CHANGES,
        *(Some(customer), booking, is_theirs),
    ),
    rule("a yes", "The customer agrees to each change first.", [BOOK, *CHANGES], Confirmed()),
    rule("party", "A booking is for up to five people.", BOOK, seats_five_at_most),
    rule("names", "We must know who flies.", [BOOK, PEOPLE], names_everybody),
    rule(
        "payments", "Few means of payment, all on file.", BOOK, customer, mixes_payments_as_allowed
    ),
    rule("on sale", "We sell no seat on a flight that is closed.", BOOK, is_on_sale),
    rule("bags", "Extra bags cost money.", BOOK, customer, charges_for_extra_bags),
    rule(
        "more bags",
        "Bags can be added, at the usual price, and never taken off.",
        BAGS,
        *(Some(customer), booking, removes_no_bag, charges_for_added_bags),
    ),
    rule(
        "cheapest fare",
        "The cheapest fare is tied to its flights.",
        FLIGHTS,
        cabin.is_in("economy", "business") | keeps_the_flights,
    ),
    rule(
        "route",
        "A change of flights is no new trip.",
        FLIGHTS,
        *(booking, Holds(keeps_the_flights) | keeps_the_route),
    ),
    rule("by card", "A change is settled by card.", FLIGHTS, Some(customer), booking, pays_by_card),
    rule(
        "same party", "Names may change, and seats may not.", PEOPLE, booking, keeps_the_party_size
    ),
    rule(
        "refundable",
        "Only some bookings can be given back.",
        CANCEL,
        cabin.is_in("business") | insurance.is_in("yes") | is_fresh | was_called_off,
    ),
    rule("unflown", "A trip that has begun goes to a person.", CANCEL, booking, is_unflown),
    rule(
        "gesture",
        "A voucher makes up for a disrupted flight, at a fixed rate.",
        VOUCHER,
        *(customer, Some(seen), Arg("amount").at_most(500), is_a_due_gesture),
    ),
    rule(
        "delay",
        "For a mere delay, the voucher comes only once the booking is changed or cancelled.",
        VOUCHER,
        *(Some(seen), rebooked | is_for_a_cancelled_flight),
    ),
    rule(
        "one voucher",
        "A complaint is made up for once.",
        VOUCHER,
        Total("vouchers", VOUCHER, per="user_id").at_most(1),
    ),
]
CLAIMS = [
    rule("asked", "Nothing is cancelled without the customer's yes.", CANCEL, Confirmed()),
    rule(
        "once",
        "No booking is cancelled unless it has been looked up since it was last cancelled.",
        CANCEL,
        Fact("live", booking.after, per="reservation_id", until=CANCEL),
    ),
    rule(
        "owner", "Only its owner can cancel a booking.", CANCEL, Some(customer), booking, is_theirs
    ),
    rule("small", "No voucher is above 1,000 dollars.", VOUCHER, Arg("amount").at_most(1000)),
]


def tau_bench(name):
    sys.path.insert(0, str(CODE))
    try:
        return __import__(f"tau_bench.envs.airline.{name}", fromlist=["*"])
    finally:
        sys.path.remove(str(CODE))


def _as_tool(kind):
    async def invoke(context: Context, **arguments) -> str:
        return kind.invoke(context.deps, **arguments)

    about = kind.get_info()["function"]
    return Tool(
        invoke,
        name=about["name"],
        description=about["description"],
        schema=about["parameters"],
        failed=lambda text: text.startswith("Error"),
    )


def airline(model):
    tools = list(map(_as_tool, tau_bench("tools").ALL_TOOLS))
    limits = [MaxTurns(40), Timeout(300), TokenBudget(2_000_000)]
    return Agent(model, tools, middleware=[*limits, Policy(*RULES)])
