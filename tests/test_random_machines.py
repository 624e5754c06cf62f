"""Whatever the table, a run stays within the bounds that `check` gives, and on its edges."""

from itertools import pairwise
from random import Random
from types import SimpleNamespace

from hypothesis import event, given, settings
from hypothesis import strategies as st

from statemachine_agent import Agent, Machine, Message, ModelError, Request, Run, check
from statemachine_agent.diagrams.chart import chart_of
from statemachine_agent.middleware import MaxTurns, Timeout, TokenBudget
from statemachine_agent.testing import FakeClock, FunctionModel, reply

from .cast import ADD, Counting, add, ways_taken

STANDARD = ["assemble", "call_model", "dispatch", "check_controls"]
LIMITS = st.tuples(
    st.none() | st.integers(0, 80).map(MaxTurns),
    st.none() | st.integers(0, 3000).map(TokenBudget),
    st.none() | st.integers(0, 100).map(Timeout),
)


@st.composite
def machines(draw):
    """A function that builds a machine, in which no run gets stuck for want of an edge."""
    asking = draw(st.lists(st.booleans(), max_size=4))
    custom = [f"s{n}" for n in range(len(asking))]
    names = st.sampled_from(custom + STANDARD)
    chances = st.sampled_from([None, 0.2, 0.8])
    edges = [(name, draw(names), None) for name in custom]
    edges += draw(st.lists(st.tuples(names, names | st.just("done"), chances), max_size=6))
    first = draw(names)

    def build():
        async def work(step):
            await step.sleep(1)
            if asking[custom.index(step.transition)]:
                await step.ask(Request(messages=[Message("user", "Hm.")]))
            return step.run

        machine, dice = Machine(), Random(0)
        for name, asks in zip(custom, asking, strict=True):
            machine = machine.add_state(name, work, asks=asks, start=name == first)
        for source, dest, chance in edges:
            machine = machine.add_edge(
                source, dest, chance and (lambda _, p=chance: dice.random() < p)
            )
        return machine

    return build


class Ticking(FakeClock):
    """Time passes on any cycle, as it does in life, even where nothing sleeps."""

    def now(self):
        self._now += 0.01
        return self._now


@settings(max_examples=150)
@given(machines(), LIMITS)
def test_a_run_stays_within_what_check_says(build, limits):
    clock, model = Ticking(), Counting(10, 5)
    agent = Agent(model, [add], middleware=filter(None, limits), machine=build(), clock=clock)
    report, run = check(agent), agent.run("Go.")

    used = {"turns": run.turns, "tokens": run.usage.total_tokens, "seconds": run.elapsed - 0.2}
    assert run.state == "halted"
    assert [name for name, most in report.limits.items() if used[name] > most] == []
    unlimited = any(finding.startswith("unlimited cycle") for finding in report.findings)
    assert unlimited or run.reason != "step_limit"
    assert ways_taken(run) <= set(chart_of(agent).ways())


WRAPPING_UP = st.sampled_from(
    [
        lambda size: [MaxTurns(size)],
        lambda size: [MaxTurns(size, wrap_up=True)],
        lambda size: [MaxTurns(3 * size), TokenBudget(700 * size, wrap_up=True)],
        lambda size: [MaxTurns(3 * size), Timeout(3 * size, wrap_up=True)],
    ]
)


def erratic(dice, clock):
    async def respond(request):
        await clock.sleep(1)
        if dice.random() < 0.1:
            return ModelError("down")
        said = dice.choice([ADD, ADD, ADD, "An answer."])
        stop = dice.choices(["end", "length"], [9, 1])[0]
        return reply("My best." if request.tool_choice == "none" else said, stop=stop)

    return FunctionModel(respond)


def jumps(run, edges):
    """Each pair of states that the run went between with no edge, a halt being no way out."""
    for hop in run.path:
        if hop.dest != "halted" and (hop.source, hop.dest) not in edges:
            yield hop.source, hop.dest
    for hop, following in pairwise(run.path):
        stood_in = hop.source if hop.dest == "halted" else hop.dest
        # The one way back: a request that got no reply is assembled again.
        unanswered = hop.dest == "halted" and not (hop.exchanges and hop.exchanges[-1].stop)
        again = unanswered and (stood_in, following.source) == ("call_model", "assemble")
        if following.source != stood_in and not again:
            yield stood_in, following.source


@settings(max_examples=300)
@given(machines(), WRAPPING_UP, st.integers(0, 2**32))
def test_no_path_jumps_however_a_run_is_stopped_reopened_or_wrapped_up(build, limits, seed):
    dice, clock = Random(seed), Ticking()
    agent = Agent(erratic(dice, clock), [add], machine=build(), clock=clock)
    run, drawn = agent.start("Go."), set()
    for size in (2, 4, 6, 8):
        limited, events, stop_at = agent.replace(middleware=limits(size)), [], dice.randrange(60)
        stop = SimpleNamespace(is_set=lambda events=events, at=stop_at: len(events) > at)
        run = limited.run(run, on_event=events.append, stop=stop)
        drawn |= {(way.source, way.dest) for way in chart_of(limited).ways()}
        event(f"{run.reason or run.state}, {'with' if run.answer else 'without'} an answer")

        assert list(jumps(run, drawn)) == []
        if run.state == "halted" and run.answer is not None:
            assert (run.path[-1].source, "done") in drawn, "a wrap-up's answer took a short cut"
        if run.state == "done":
            assert run.request is None or run.request.tool_choice == "auto", "a wrap-up is done"
            break
        run = Run.from_json(run.to_json()).reopen()
