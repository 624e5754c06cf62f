"""`Confirmed` and `Approved(role)`: who is asked, in which order, and what their word covers."""

from pathlib import Path

import pytest

from statemachine_agent import Agent, CallDecided, Context, Refused, Run, check
from statemachine_agent.middleware import Approval
from statemachine_agent.policy import (
    APPROVED,
    Approved,
    Arg,
    Confirmed,
    Policy,
    Require,
    audit,
    prove,
)
from statemachine_agent.policy.language.conditions import is_plain_yes
from statemachine_agent.policy.lock import changes_since, lock_of
from statemachine_agent.testing import call, replay

from ..cast import results
from ..trees import boss, clerk, saying
from ..wrappers import around_tool
from .shop import Owned, get, is_small, order, refund

FINANCE, LEGAL = Approved("finance"), Approved("legal")


def describe(order_id: str, order: Owned, euros: int) -> str:
    return f"Shall I pay {order.user_id} {euros} euros for {order_id}?"


def asked(run):
    return [each.role for each in run.questions]


def allow(run, role, arguments=None):
    """Each decision is made on a saved copy, as another process would make it."""
    return Run.from_json(run.allow(run.pending[0].id, arguments, "bo", role=role).to_json())


def paused(shop, *conditions, euros=500, **options):
    rules = [Require("refund", order, *conditions)]
    agent = shop.agent(rules, get("A1"), refund(euros=euros), "Done.", **options)
    return agent, agent.run("Help.")


def test_the_question_is_written_from_the_real_arguments_and_facts(shop):
    agent, run = paused(shop, Confirmed(describe))
    (question,) = run.questions
    assert (question.role, question.text) == ("user", "Shall I pay ann 500 euros for A1?")
    assert (question.id, question.call) == (run.pending[0].id, run.pending[0])
    assert "refund A1" not in shop.started
    done = agent.run(allow(run, "user"))
    assert (done.answer, shop.started[-1], done.questions) == ("Done.", "refund A1", [])
    assert (audit(agent, done), bool(replay(agent, done))) == ([], True)


def test_without_ask_the_question_names_the_tool_and_every_argument_as_text(shop):
    run = shop.run([Require("refund", Confirmed())], refund("A1\n\x1b\u202e", euros=5))
    assert run.questions[0].text == r'Shall I run refund(order_id="A1\n\u001b\u202e", euros=5)?'


def test_ask_may_be_async_and_take_the_context(shop):
    async def ask(context: Context, euros: int) -> str:
        return f"{euros} for {context.run.goal}"

    assert paused(shop, Confirmed(ask))[1].questions[0].text == "500 for Help."


@pytest.mark.parametrize("ask", [lambda euros: 1 / 0, lambda euros: None, lambda euros: " "])
def test_a_question_that_cannot_be_written_refuses_the_call(shop, ask):
    ask.__annotations__, events = {"euros": int}, []
    agent = shop.agent([Require("refund", Confirmed(ask))], refund(), "Sorry.")
    run = agent.run("Help.", on_event=events.append)
    assert (results(run), shop.started) == (["Not run: The rule could not be checked."], [])
    assert next(each for each in events if isinstance(each, Refused)).error
    assert replay(agent, run)


def test_nobody_is_asked_while_something_else_is_missing(shop):
    run = shop.run([Require("refund", order, Confirmed(describe), FINANCE)], refund(), "Sorry.")
    assert (run.state, "confirm" in results(run)[0]) == ("done", False)


def test_staff_are_asked_once_the_user_has_confirmed_and_the_call_waits_for_all(shop):
    (agent, run), events = paused(shop, FINANCE, Confirmed(), LEGAL), []
    assert asked(run) == ["user"]
    run = allow(run, "user")
    assert (asked(run), len(run.pending)) == (["finance", "legal"], 1)
    run = agent.run(allow(run, "legal"), on_event=events.append)
    assert (run.state, asked(run), shop.started) == ("paused", ["finance"], ["get_order A1"])
    run = agent.run(allow(run, "finance"), on_event=events.append)
    decided = [each.decision.role for each in events if isinstance(each, CallDecided)]
    assert (run.answer, decided) == ("Done.", ["user", "legal", "finance"])
    assert (audit(agent, run), bool(replay(agent, run))) == ([], True)


@pytest.mark.parametrize("role", ["finance", "legal"])
def test_either_of_two_roles_will_do(shop, role):
    agent, run = paused(shop, FINANCE | LEGAL | is_small)
    assert (asked(run), agent.run(allow(run, role)).answer) == (["finance", "legal"], "Done.")


@pytest.mark.parametrize(
    ("conditions", "role", "problem"),
    [
        ([FINANCE], "", "waits for the role 'finance', and no role was given"),
        ([FINANCE], "fnance", "waits for the role 'finance', not for 'fnance'"),
        ([FINANCE], "user", "not for 'user'"),
        ([Confirmed(), FINANCE], "finance", "waits for the role 'user', not for 'finance'"),
        ([Confirmed()], "", "no role was given"),
        ([APPROVED], "user", "waits for anybody but the user, not for 'user'"),
    ],
)
def test_a_role_that_is_not_asked_for_is_an_error(shop, conditions, role, problem):
    with pytest.raises(ValueError, match=problem):
        allow(paused(shop, *conditions)[1], role)


@pytest.mark.parametrize("role", ["", "finance"])
def test_a_plain_approval_takes_any_role_of_staff(shop, role):
    agent, run = paused(shop, APPROVED)
    assert (asked(run), agent.run(allow(run, role)).answer) == ([""], "Done.")


def test_anybody_may_refuse_and_the_earlier_yes_stays_on_record(shop):
    agent, run = paused(shop, Confirmed(), FINANCE)
    run = agent.run(allow(run, "user").deny(run.pending[0].id, "No."))
    decision = run.calls()[1].decision
    assert (decision.verdict, [each.role for each in decision.earlier]) == ("denied", ["user"])
    assert (shop.started, bool(replay(agent, run))) == (["get_order A1"], True)


def test_an_edit_is_its_authors_decision_and_cancels_the_others(shop):
    agent, first = paused(shop, Confirmed(describe), FINANCE)
    run = agent.run(allow(allow(first, "user"), "finance", {"order_id": "A1", "euros": 300}))
    (question,) = run.questions
    assert (question.role, question.text) == ("user", "Shall I pay ann 300 euros for A1?")
    assert question.id != first.questions[0].id
    run = agent.run(allow(run, "user"))
    assert (run.answer, results(run)[1]) == ("Done.", "Refunded 300.")
    assert "changed the arguments" in run.messages[4].story.notice
    assert (audit(agent, run), bool(replay(agent, run))) == ([], True)


def test_edit_call_takes_the_old_words_out_of_the_question_and_cancels_a_yes(shop):
    agent, run = paused(shop, Confirmed(describe), FINANCE)
    more = {"order_id": "A1", "euros": 900}
    assert "euros=900" in run.edit_call(run.pending[0].id, more).questions[0].text
    run = agent.run(allow(allow(run, "user").edit_call(run.pending[0].id, more), "finance"))
    assert [each.text for each in run.questions] == ["Shall I pay ann 900 euros for A1?"]


def test_the_users_edit_does_not_get_past_an_approval(shop):
    agent, run = paused(shop, Confirmed(), before=[Approval(["refund"])])
    run = agent.run(allow(run, ""))
    run = agent.run(allow(run, "user", {"order_id": "A1", "euros": 900}))
    assert (asked(run), run.pending[0].arguments["euros"]) == ([""], 900)
    assert results(agent.run(allow(run, "")))[1] == "Refunded 900."


def test_all_see_the_arguments_that_a_middleware_has_edited_and_it_edits_only_once(shop):
    async def with_a_fee(step, call, call_next):
        if call.name == "refund":
            call = call.replace(arguments=call.arguments | {"euros": call.arguments["euros"] - 1})
        return await call_next(step, call)

    stack, seen = [Approval(["refund"]), around_tool(with_a_fee)], []
    agent, run = paused(shop, Confirmed(), before=stack)
    while run.questions and len(seen) < 9:
        seen.append((run.questions[0].role, run.pending[0].arguments["euros"]))
        run = agent.run(allow(run, seen[-1][0]))
    assert (seen, results(run)[1]) == ([("", 500), ("user", 499), ("", 499)], "Refunded 499.")


@pytest.mark.parametrize("pauses", [True, False])
def test_a_sub_agent_asks_only_if_it_can_pause(pauses):
    paid, policy = [], Policy(Require("refund", Confirmed(), FINANCE))
    agent = boss(policy, pauses=pauses, clerk=clerk(paid, 5))
    run = agent.run("Go.")
    if pauses:
        run = agent.run(allow(agent.run(allow(run, "user")), "finance"))
    assert (run.state, paid) == ("done", [5] * pauses)


def test_an_audit_and_a_replay_notice_a_role_that_was_not_asked(shop):
    agent, run = paused(shop, Confirmed())
    run = agent.run(allow(run, "user"))
    stricter, _ = paused(shop, Confirmed(), FINANCE)
    (finding,) = audit(stricter, run)
    assert (finding.asks, "finance" in finding.reason) == (True, True)
    assert "refund waits for approval under" in replay(stricter, run).difference


@pytest.mark.parametrize(
    ("has", "claim", "is_proved"),
    [
        (Confirmed(describe), Confirmed(), True),
        (FINANCE, APPROVED, True),
        (FINANCE | LEGAL, APPROVED, True),
        (FINANCE & LEGAL, LEGAL, True),
        (Confirmed(), APPROVED, False),
        (APPROVED, Confirmed(), False),
        (APPROVED, FINANCE, False),
        (FINANCE | LEGAL, FINANCE, False),
        (Confirmed() | is_small, Confirmed(), False),
    ],
    ids=repr,
)
def test_what_follows_from_whose_decision(shop, has, claim, is_proved):
    agent = shop.agent([Require("refund", order, has)])
    assert bool(prove(agent, Require("refund", claim))) is is_proved


def test_check_finds_a_confirmation_that_nobody_could_be_asked_for():
    agent = boss(Policy(Require("refund", Confirmed())), pauses=False, clerk=clerk([], 5))
    assert "unreachable tool refund in clerk" in str(check(agent))


def is_anything(text):
    return True


@pytest.mark.parametrize(
    ("then", "now", "passes"),
    [
        (APPROVED, FINANCE, True),
        (FINANCE, FINANCE & Confirmed(), True),
        (Confirmed(describe, is_anything), Confirmed(describe, is_anything), True),
        (FINANCE, APPROVED, False),
        (FINANCE, LEGAL, False),
        (APPROVED, Confirmed(), False),
        (Confirmed(), Confirmed(is_yes=is_anything), False),
        (Confirmed(describe), Confirmed(), False),
    ],
    ids=repr,
)
def test_the_lock_file_knows_who_must_decide(shop, then, now, passes):
    before, after = (shop.agent([Require("refund", order, each)]) for each in (then, now))
    here = Path(__file__).parent
    wider, unclear, _ = changes_since(after, lock_of(before, here).text, here)
    assert (not wider + unclear) is passes


@pytest.mark.parametrize("text", ["yes", "Y", " YES! ", "Yes, please.", "confirm…", "«yes»"])
def test_a_plain_yes(text):
    assert is_plain_yes(text)


@pytest.mark.parametrize(
    "text", ["Yes, but wait", "yes?", "yes\uff1f", "\u00bfyes", "no", "", "yes \U0001f44e", "y es"]
)
def test_no_plain_yes(text):
    assert not is_plain_yes(text)


async def is_async(text): ...


def names_nothing(colour: str) -> str: ...


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: Require("refund", Approved("user")), "use Confirmed"),
        (lambda: Require("refund", Approved("")), "use APPROVED"),
        (lambda: Require("refund", Confirmed("Sure?")), "a function that writes the question"),
        (lambda: Require("refund", Confirmed(is_yes=is_async)), "sync function"),
        (lambda: Require("refund", Confirmed(names_nothing)), "Confirmed.names_nothing.*'colour'"),
        (lambda: Require("done", Confirmed()), "an answer cannot wait for Confirmed"),
        (lambda: Require("refund", Confirmed), "write Confirmed"),
    ],
)
def test_a_mistake_is_an_error_as_the_agent_is_built(shop, make, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        shop.agent([make()])


def test_the_user_is_asked_again_if_the_question_has_changed_during_the_wait(shop):
    fee = [4]

    def ask() -> str:
        return f"A fee of {fee[0]}?"

    agent, run = paused(shop, Confirmed(describe), Confirmed(ask))
    fee[0] = 4000
    again = agent.run(allow(run, "user"))
    assert [each.text for each in again.questions] == ["A fee of 4000?"]
    assert again.questions[0].id != run.questions[0].id
    assert "refund A1" not in shop.started
    done = agent.run(allow(again, "user"))
    assert (done.answer, audit(agent, done), replay(agent, done).difference) == ("Done.", [], None)


def test_a_question_that_a_new_policy_adds_during_the_wait_is_asked(shop):
    _, run = paused(shop, Confirmed())
    stricter, _ = paused(shop, Confirmed(), Confirmed(describe))
    assert stricter.run(allow(run, "user")).questions[0].text.startswith("Shall I pay ann 500")


@pytest.mark.parametrize(("person", "role"), [(Confirmed(), "user"), (FINANCE, "finance")])
def test_an_old_answer_cannot_allow_a_call_that_the_program_has_edited(shop, person, role):
    _, run = paused(shop, person)
    edited = run.edit_call(run.pending[0].id, {"order_id": "A1", "euros": 900})
    assert "euros=900" in edited.questions[0].text
    with pytest.raises(ValueError, match="is pending"):
        edited.allow(run.pending[0].id, role=role)


@pytest.mark.parametrize("person", [Confirmed(), FINANCE])
def test_a_question_shows_the_arguments_that_are_left_to_their_defaults(person):
    def wire(to: str, euros: int = 5000) -> str: ...

    agent = Agent(saying(call("wire", to="A")), [wire], middleware=[Policy(Require(wire, person))])
    assert agent.run("Go.").questions[0].text == 'Shall I run wire(to="A", euros=5000)?'


def test_every_rule_that_asks_is_on_record(shop):
    rules = [Require("refund", Confirmed(), name="yes"), Require("refund", FINANCE, name="staff")]
    assert shop.run(rules, refund()).batch[0].judged.askers == ("yes", "staff")


def test_a_replay_finds_a_changed_role_though_the_call_was_edited(shop):
    agent, run = paused(shop, FINANCE)
    done = agent.run(allow(run, "finance", {"order_id": "A1", "euros": 50}))
    assert "waits for approval" in replay(paused(shop, LEGAL)[0], done).difference


def test_a_lock_fails_if_the_full_question_is_no_longer_always_asked(shop):
    def vague() -> str:
        return "Continue?"

    then = paused(shop, Confirmed(describe))[0]
    now = paused(shop, Confirmed(vague), Arg("euros").at_most(1000) | Confirmed(describe))[0]
    wider, _, _ = changes_since(now, lock_of(then, Path()).text, Path())
    assert "the user's question comes from" in wider[0]


def test_a_role_is_text(shop):
    with pytest.raises(TypeError, match="a role is text"):
        allow(paused(shop, FINANCE)[1], None)
