"""Random graphs as plain data, and how to build one on either engine."""

import operator
from typing import Annotated, TypedDict

import attrs
from hypothesis import strategies as st

START, END = "__start__", "__end__"


class State(TypedDict, total=False):
    trail: Annotated[list, operator.add]
    """Each node adds its name, with the answers that it got."""
    note: str


class Outage(Exception):
    pass


@attrs.frozen
class Step:
    """One node, and the edges that leave it."""

    name: str
    then: tuple[str, ...] = ()
    route: tuple[str, ...] = ()
    """A router chooses one of these by the length of the trail."""
    sends: tuple[str, ...] = ()
    goto: tuple[str, ...] = ()
    loop: str | None = None
    """A router goes back to this node after the first visit."""
    questions: int = 0
    notes: bool = False
    defer: bool = False
    inner: "Design | None" = None
    escapes: str | None = None
    """A node of the parent graph that its `Command` goes to."""
    called: bool = False
    """Whether `inner` is invoked by a function and is not the node itself."""
    checkpointer: bool | None = None
    """What `inner` is compiled with."""
    rescue: tuple[str, ...] | None = None
    """It has an error handler, which goes to these nodes."""
    doomed: bool = False
    """Whether it always fails, and so always needs that handler."""


@attrs.frozen
class Design:
    steps: tuple[Step, ...]
    entries: tuple[str, ...]
    joins: tuple[tuple[tuple[str, ...], str], ...] = ()
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()

    @property
    def notes(self):
        return any(step.notes for step in self.steps)

    @property
    def escapes(self):
        return any(step.escapes for step in self.steps)

    @property
    def durability(self):
        """Saving in the background, LangGraph can store a join's later progress in an earlier checkpoint.

        Saving at once, it fails in a subgraph that has no checkpointer.
        """
        steps = (step for design in (self, *self.subgraphs()) for step in design.steps)
        return "async" if any(step.checkpointer is False for step in steps) else "sync"

    def subgraphs(self):
        return [each for step in self.steps if step.inner for each in (step.inner, *step.inner.subgraphs())]

    def deferred(self):
        return {step.name for design in (self, *self.subgraphs()) for step in design.steps if step.defer}

    def rescued(self):
        steps = (step for design in (self, *self.subgraphs()) for step in design.steps)
        return {step.name for step in steps if step.rescue is not None}

    def names(self):
        """Of the nodes at every depth."""
        return [name for step in self.steps for name in (step.inner.names() if step.inner else [step.name])]


def rarely(strategy, otherwise, odds=4):
    return st.integers(0, odds).flatmap(lambda roll: strategy if roll == odds else st.just(otherwise))


def some(names, most=2, unique=True):
    if not names:
        return st.just(())
    return st.lists(st.sampled_from(names), min_size=1, max_size=most, unique=unique).map(tuple)


@st.composite
def designs(draw, prefix="", depth=2, outside=()):
    """Edges lead forward, but for loops that are taken once, so every run ends."""
    names = [prefix + letter for letter in "abcde"[: draw(st.integers(1, 3 if prefix else 5))]]
    steps = []
    for index, name in enumerate(names):
        later = names[index + 1 :]
        inner = draw(rarely(designs(name, depth - 1, later), None, 5)) if depth else None
        way = draw(st.sampled_from(["then", "then", "route", "sends", "then" if inner else "goto"]))
        step = Step(
            name,
            **{way: draw(some(later, unique=way != "sends"))},
            loop=None if inner else draw(rarely(st.sampled_from(names[: index + 1]), None, 6)),
            questions=0 if inner else draw(rarely(st.integers(1, 2), 0, 3)),
            notes=not inner and draw(rarely(st.just(True), False, 6)),
            defer=draw(rarely(st.just(True), False, 6)),
            inner=inner,
            escapes=draw(rarely(st.sampled_from(outside), None, 6)) if outside and not inner else None,
            called=bool(inner) and draw(st.booleans()),
        )
        if not inner and not step.escapes and draw(rarely(st.just(True), False)):
            step = attrs.evolve(step, rescue=draw(some(later, 1)), doomed=draw(st.booleans()))
        steps.append(step)
    if any(step.escapes for step in steps):  # What its siblings get done first would be a matter of timing.
        line = [
            attrs.evolve(step, then=step.then[:1], sends=step.sends[:1], goto=step.goto[:1], loop=None)
            for step in steps
        ]
        return Design(tuple(line), (names[0],))
    joins = ()
    if len(names) > 2 and draw(st.booleans()):
        joins = ((tuple(draw(st.permutations(names[:-1]))[:2]), names[-1]),)
    entries = tuple(dict.fromkeys((names[0], *draw(rarely(some(names), (), 2)))))
    before, after = (draw(rarely(some(names, 1), (), 6)) for _ in range(2))
    return Design(tuple(steps), entries, joins, before, after)


@st.composite
def with_checkpointers(draw, design, may_forget=True):
    """The design, with subgraphs that remember their earlier calls or that keep nothing."""
    # LangGraph has no durability that suits both a join and `checkpointer=False`; see `Design.durability`.
    may_forget = may_forget and not any(each.joins for each in (design, *design.subgraphs()))
    sent = {name for step in design.steps for name in step.sends}
    steps = []
    for step in design.steps:
        if step.inner and step.name not in sent:  # Parallel calls of one memory would race.
            inner = draw(with_checkpointers(step.inner, may_forget))
            is_plain = not any(
                each.questions or each.inner for each in inner.steps
            )  # Else the engines differ.
            choices = [True, None, False] if may_forget and is_plain else [True, None]
            step = attrs.evolve(step, inner=inner, checkpointer=draw(st.sampled_from(choices)))
        steps.append(step)
    if any(step.inner for step in steps):  # Resumed just before one that has run before, LangGraph skips it.
        design = attrs.evolve(design, before=(), after=())
    return attrs.evolve(design, steps=tuple(steps))


nested_designs = designs().filter(Design.subgraphs).flatmap(with_checkpointers)


@attrs.define
class World:
    """What the nodes of one engine did, and which of them fails when it is next called."""

    calls: list = attrs.Factory(list)
    broken: set = attrs.Factory(set)
    raised: list = attrs.Factory(list)
    """Kept alive. LangGraph knows a handled error by its `id`, and swallows a later one that reuses it."""


def build(design, api, world, checkpointer=None, asynchronous=False):
    builder = api.StateGraph(State)
    for step in design.steps:
        handler = None if step.rescue is None else _handler(step, api, world)
        node = _node(step, api, world, asynchronous)
        builder.add_node(step.name, node, defer=step.defer, error_handler=handler)
    for entry in design.entries:
        builder.add_edge(START, entry)
    for sources, target in design.joins:
        builder.add_edge(list(sources), target)
    for step in design.steps:
        for target in step.then:
            builder.add_edge(step.name, target)
        if step.route or step.sends or step.loop:
            builder.add_conditional_edges(step.name, _router(step, api))
    breakpoints = {"interrupt_before": list(design.before), "interrupt_after": list(design.after)}
    return builder.compile(checkpointer, **breakpoints)


def _node(step, api, world, asynchronous):
    if step.inner:
        inner = build(step.inner, api, world, step.checkpointer, asynchronous)

        def call(state):
            return {"trail": inner.invoke({"trail": []})["trail"]}

        async def acall(state):
            return {"trail": (await inner.ainvoke({"trail": []}))["trail"]}

        return (acall if asynchronous else call) if step.called else inner

    def work(state, writer):
        world.calls.append((step.name, tuple(state["trail"]), state.get("note", "")))
        if step.doomed or step.name in world.broken:
            world.raised.append(outage := Outage(step.name))
            raise outage
        writer({"at": step.name})
        asked = f"{step.name} after {len(state['trail'])}"
        answers = [api.interrupt(f"{asked}, {number}") for number in range(step.questions)]
        update = {"trail": [step.name, *answers], **({"note": step.name} if step.notes else {})}
        if step.escapes:
            return api.Command(graph=api.Command.PARENT, update=update, goto=step.escapes)
        return api.Command(update=update, goto=list(step.goto)) if step.goto else update

    async def awork(state, writer):
        return work(state, writer)

    return awork if asynchronous else work


def _handler(step, api, world):
    def rescue(state, error: api.NodeError):
        world.calls.append((f"{error.node} rescued", tuple(state["trail"]), state.get("note", "")))
        return api.Command(update={"trail": [f"{step.name} rescued"]}, goto=list(step.rescue))

    return rescue


def _router(step, api):
    def route(state):
        trail = state["trail"]
        targets = [api.Send(name, {"trail": ["sent"] * (1 + i)}) for i, name in enumerate(step.sends)]
        if step.route:
            targets.append(step.route[len(trail) % len(step.route)])
        if step.loop and trail.count(step.name) == 1:
            targets.append(step.loop)
        return targets or END

    return route
