import copy
import gc
import json
import pickle

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from statemachine_agent import Message, Reply, Run, Slot, ToolCall, Usage
from statemachine_agent.core.values.log import Log
from statemachine_agent.middleware import DoneTool
from statemachine_agent.stores.rows import changed_places
from statemachine_agent.testing import call, run_in

from ..cast import ADD, agent

TEXT = st.text(st.characters(codec="utf-8") | st.just("\ud800"), max_size=8)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)


@given(
    st.lists(st.tuples(st.integers(0), st.lists(st.integers(), max_size=3)), max_size=20),
    st.slices(8),
)
def test_a_log_behaves_as_a_tuple_however_it_forks(growth, cut):
    pairs = [(Log(), ())]
    for which, items in growth:
        log, plain = pairs[which % len(pairs)]
        pairs += [(log.plus(*items), (*plain, *items)), (log[cut], plain[cut])]
    for log, plain in pairs:
        assert tuple(log) == tuple(log[n] for n in range(-len(log), 0)) == plain
        assert tuple(reversed(log)) == plain[::-1]
        assert log.starts_with(pairs[-1][0]) == (plain[: len(pairs[-1][1])] == pairs[-1][1])


@given(st.integers(0, 6), st.integers(0, 6), st.sets(st.integers(0, 5)))
def test_a_slot_has_changed_if_it_is_new_or_another_object_even_an_equal_one(was, now, replaced):
    before = tuple(Slot(ADD) for _ in range(was))
    changed = [place for place in range(now) if place in replaced or place >= was]
    batch = tuple(Slot(ADD) if place in changed else before[place] for place in range(now))
    assert changed_places(batch, before) == changed


def test_a_long_run_never_copies_its_history():
    walker = agent(ADD, "Hm.", ADD, call("done"), middleware=[DoneTool()])
    first = walker.start("Go.")
    last = walker.run(first)

    def storage(log):
        return [id(each) for each in gc.get_referents(log) if isinstance(each, list)]

    assert storage(last.messages) == storage(first.messages) != []
    assert storage(last.path) == storage(first.path)


def test_a_run_is_frozen_and_can_be_copied():
    run = agent(ADD, "42").run("Add.")
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        run.turns = 0
    with pytest.raises(TypeError, match="no field 'turn'"):
        run.replace(turn=0)
    assert pickle.loads(pickle.dumps(run)) == copy.deepcopy(run) == attrs.evolve(run) == run


@given(TEXT, st.dictionaries(TEXT, JSON, max_size=2) | TEXT, JSON)
def test_a_run_survives_json_whole_in_every_state(text, arguments, anything):
    vendor = {"v": anything}
    first = Reply(text, [ToolCall(text, "add", arguments, vendor=vendor), ADD], vendor=vendor)
    walker = agent(first, Reply("ok", usage=Usage(5, 2, cached_tokens=1)))
    run = walker.start("Go." + text).with_note("note", anything)
    while not run.finished:
        run = walker.step(run)
        assert Run.from_json(run.to_json()) == run


def test_a_request_is_saved_without_the_history():
    run = run_in("call_model", ADD, goal="a unique goal", agent=agent())
    window = [run.messages[0], Message("user", "summary"), *run.messages[1:]]
    edited = run.replace(request=run.request.replace(messages=window))
    for each in (run, edited):
        assert each.to_json().count("a unique goal") == 1
        assert Run.from_json(each.to_json()) == each


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_run_that_an_editor_saved_again_still_loads(encoding):
    run = run_in("dispatch", "caf\u00e9")
    text = json.dumps(json.loads(run.to_json()), indent=2, ensure_ascii=False)
    assert Run.from_json(text.replace("\n", "\r\n").encode(encoding)) == run


def saved(**changes):
    return json.dumps(json.loads(run_in("call_model", agent=agent()).to_json()) | changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        (saved()[:-9], "not JSON"),
        ("[]", "not a saved run"),
        (saved(version=4), "format version 4"),
        (saved(turns="many"), r"damaged.*\$\.turns"),
        (saved(messages=[{"role": "boss"}]), "damaged.*boss"),
        (saved(messages=[]), "damaged"),
        ('{"format": "statemachine-agent/run", "version": 1}', "lacks 'id'"),
    ],
    ids=range(8),
)
def test_anything_else_is_refused_with_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        Run.from_json(text)


def test_a_note_that_could_not_be_saved_is_refused_at_once():
    with pytest.raises(TypeError, match="note 'seen' must be JSON"):
        run_in("assemble").with_note("seen", {1, 2})
