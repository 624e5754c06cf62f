"""An agent with awkward text wherever a diagram shows any."""

from statemachine_agent import Agent, Machine, Tool
from statemachine_agent.middleware import MaxTurns, Stack, Timeout
from statemachine_agent.policy import Arg, Fact, Phase, Phases, Policy, Require
from statemachine_agent.testing import ScriptedModel, call, reply

from ..cast import hooked

AWKWARD = [
    'say "hi" it\'s',
    r"back\slash \N \l end\\",
    "<b>bold</b> &amp; &foo; #35;",
    "</script><script>window.ran=1</script><!--",
    "a:b {c|d} [e] (f) --> %% ;",
    "first\nsecond",
    "\U0001f680 \u4e2d\u6587",
    "`tick` *star* _under_ $$x$$ fa:fa-car",
    "style x:#f00; http://a.test ]]>",
    "1. - list",
]
PIECES = [piece for text in AWKWARD for piece in text.splitlines()]


def awkward_agent_and_run():
    async def idle(step):
        return step.run

    async def through(step, call_next):
        return await call_next(step)

    async def stop(step, call_next):
        return step.run.halt(AWKWARD[3], AWKWARD[2] + "\x1b\x00\ud800")

    # State names that are keywords of DOT or Mermaid.
    machine = (
        Machine()
        .add_state("end", idle, start=True)
        .add_state("node", idle)
        .add_state("caf\u00e9", idle)
    )
    machine = (
        machine.add_edge("end", "node")
        .add_edge("node", "caf\u00e9")
        .add_edge("caf\u00e9", "assemble")
    )
    for text in AWKWARD:
        machine = machine.add_edge("dispatch", "end", lambda run: False, label=text)
    stack = [hooked(wrap=through, on={"assemble"}, label=text) for text in AWKWARD]
    stack.append(
        Stack(AWKWARD[0], [hooked(wrap=stop, on={"check_controls"}, halts=AWKWARD, pauses=True)])
    )
    whole = "\n".join(AWKWARD)
    model = ScriptedModel([reply(whole, call(AWKWARD[3], text=whole))])
    agent = Agent(model, system=whole, middleware=stack, machine=machine)
    return agent, agent.run(whole)


def awkward_policy_and_run():
    def work() -> None: ...

    def rest() -> None: ...

    rules = [
        Require(rest, Fact(text, work), ~Fact(f"{text} ", work, until=rest)) for text in AWKWARD
    ]
    phases = Phases(Phase("end", [work, rest], to="node"), Phase("node"))
    model = ScriptedModel([call("rest"), call("work"), call("go_to_node"), "Done."])
    agent = Agent(model, [work, rest], middleware=[Policy(*rules), phases])
    return agent, agent.run("Go.")


def seven_states():
    async def work(step):
        return step.run

    machine = Machine().add_state("plan", work, start=True).add_edge("plan", "assemble")
    machine = machine.add_state("reflect", work).add_state("verify", work, halts={"wrong"})
    machine = machine.add_edge("dispatch", "reflect").add_edge("reflect", "check_controls")
    machine = machine.add_edge("check_controls", "verify", lambda run: run.proposal, label="answer")
    machine = machine.add_edge("verify", "done", lambda run: run.proposal, label="sound")
    stack = [Timeout(60), MaxTurns(9)]
    return Agent(
        ScriptedModel([]), middleware=stack, machine=machine.add_edge("verify", "assemble")
    )


def large_policy(tools):
    """Each tool needs a login and an order, and has its own limit."""

    def work(order_id: str, euros: int) -> str: ...

    names = ["log_in", "get_order", *(f"action_{n}" for n in range(tools - 2))]
    known, order = (
        Fact("known", "log_in"),
        Fact("order", "get_order", per="order_id", until=names[2:]),
    )
    rules = [
        Require(name, known, order, Arg("euros").at_most(100 * n))
        for n, name in enumerate(names[2:], 1)
    ]
    rules += [Require(name, ~Fact(f"did_{n}", name)) for n, name in enumerate(names[2:10])]
    model = ScriptedModel([call("action_0", order_id="A1", euros=5), "No."])
    return Agent(
        model, [Tool(work, name=name) for name in names], middleware=[MaxTurns(9), Policy(*rules)]
    )
