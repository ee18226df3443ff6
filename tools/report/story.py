"""The report's sections about what happened."""

from __future__ import annotations

from elsewhen.eventstore import Checkpoint, Recorded, Thread, history

from .markup import Content, Html, fields, table, tag, value, when

_STATUS = {
    "finished": "The run finished.",
    "waiting": "The run is waiting for an answer.",
    "failed": "The run stopped at an error.",
    "paused": "The run has steps still to do.",
    "empty": "Nothing has run yet.",
}
_OUTCOMES = {
    "finished": "The step finished",
    "failed": "The step failed, so it may or may not have happened",
    "asked": "The step paused to ask a question",
    "unknown": "No end was recorded, so it may or may not have happened",
}


def _person(name: str | None) -> Html:
    return tag("b", name) if name else tag("span.quiet", "not recorded")


def _reason(message: str | None) -> Content:
    return message or tag("span.quiet", "no reason given")


def _nothing(text: str) -> Html:
    return tag("p.quiet", text)


class Story:
    """Steps are numbered in the order in which they were stored, across all branches."""

    def __init__(self, thread: Thread) -> None:
        self._thread, self._head = thread, thread.head()
        self._steps = list(thread.history(None, oldest_first=True))
        self._numbers = {step.hash: number for number, step in enumerate(self._steps, 1)}
        self._by_id = {(step.commit.namespace, step.commit.checkpoint_id): step for step in self._steps}
        self._events = list(thread.events())
        self._taken_in: dict[bytes, Checkpoint] = {}
        for step in reversed(self._steps):
            self._taken_in.update(dict.fromkeys(step.event_ids, step))

    def _link(self, hash: str | None) -> Content:
        number = self._numbers.get(hash or "")
        if number:
            return tag("a", f"step {number}", href=f"#step-{number}")
        return (
            "a step newer than this report" if hash and self._thread.find(hash) else "a step that was pruned"
        )

    def _start(self, recorded: Recorded) -> Content:
        namespace, id = recorded.event.namespace, recorded.event.checkpoint_id
        step = self._by_id.get((namespace, id)) or self._thread.find(id, namespace)
        return self._link(step.hash if step else None)

    def _of_kind(self, kind: str) -> list[Recorded]:
        return [recorded for recorded in self._events if recorded.event.kind == kind]

    def _dialogue(self, kind: str) -> list[Recorded]:
        """A subgraph's questions and answers are repeated in the main graph, and told only there."""
        found = self._of_kind(kind)
        outermost = {one.event.details.get("id") for one in found if not one.event.namespace}
        return [
            one for one in found if not (one.event.namespace and one.event.details.get("id") in outermost)
        ]

    def outcome(self) -> Content:
        status, branch = history.status(self._thread, self._head), self._thread.summary().branch
        if self._head is None:
            return _nothing(_STATUS["empty"])
        place: Content = [self._link(self._head.hash), [", on branch ", tag("b", branch)] if branch else None]
        return [
            tag("p", _STATUS[status.kind], " It stands at ", place, ", with these values."),
            value(history.value_at(self._head)),
        ]

    def inputs(self) -> Content:
        rows = []
        for step in self._steps:
            if step.commit.source == "input" and not step.commit.namespace:
                given = self._thread.activity(step.commit.checkpoint_id).events
                rows.append(
                    (when(step.commit.time), _person(step.commit.actor), _input(given), self._link(step.hash))
                )
        return (
            table(("When", "Who", "What was given", "Where"), rows)
            if rows
            else _nothing("None was recorded.")
        )

    def edits(self) -> Content:
        rows: dict[tuple[int, bytes], tuple[Content, ...]] = {}
        for step in self._steps:
            if (commit := step.commit).source == "update":
                told = when(commit.time), _person(commit.actor), _reason(commit.message)
                rows[step.position, step.id] = *told, _changes(step), self._link(step.hash)
        for found in filter(_happened, self._of_kind("edit")):
            # LangGraph makes no step of a change that comes with an answer.
            event, taker = found.event, self._taken_in.get(found.id)
            if event.writes and not (taker and taker.commit.source == "update"):
                told = when(event.time), _person(event.actor), _reason(None)
                rows[found.position, found.id] = *told, _written(found), ["after ", self._start(found)]
        if not rows:
            return _nothing("None is in this record.")
        return table(("When", "Who", "Why", "What changed", "Where"), map(rows.__getitem__, sorted(rows)))

    def answers(self) -> Content:
        def key(found: Recorded) -> tuple[str, object]:
            return found.event.checkpoint_id, found.event.details.get("id")

        asked = {key(found): found for found in self._dialogue("question")}
        answers = self._dialogue("answer")
        answered = set(map(key, answers))
        unanswered = [found for at, found in asked.items() if at not in answered]
        rows = []
        for found in sorted(filter(_happened, answers + unanswered), key=lambda one: one.position):
            question, taker = asked.get(key(found)), self._taken_in.get(found.id)
            reply: tuple[Content, Content] = (tag("span.quiet", "not answered here"), None)
            if found is not question:
                reply = (
                    _attached(found),
                    _person(found.event.actor or (taker.commit.actor if taker else None)),
                )
            shown = _attached(question) if question else tag("span.quiet", "not recorded here")
            rows.append((when(found.event.time), shown, *reply, ["after ", self._start(found)]))
        if not rows:
            return _nothing("No question is in this record.")
        return table(("When", "Question", "Answer", "Answered by", "Where"), rows)

    def effects(self) -> Content:
        rows = [
            (when(one.time), one.effect, one.node, _OUTCOMES[one.outcome], ["after ", self._start(one.event)])
            for one in history.effects(self._thread)
        ]
        if not rows:
            return _nothing("None is in this record. Only actions that the program declares are listed.")
        return table(("When", "Action", "Taken by", "Outcome", "Where"), rows)

    def errors(self) -> Content:
        rows = [
            (
                when(one.event.time),
                one.event.node,
                value(one.event.details.get("error")),
                ["after ", self._start(one)],
            )
            for one in filter(_happened, self._of_kind("error"))
        ]
        return table(("When", "In", "Error", "Where"), rows) if rows else _nothing("None is in this record.")

    def branches(self) -> Content:
        current, rows = self._thread.summary().branch, []
        for ref in sorted(self._thread.refs(), key=lambda ref: (ref.kind, ref.name != "main", ref.address)):
            tip = self._thread.target(ref)
            role = "label" if ref.kind == "tag" else "current branch" if ref.name == current else "branch"
            differences = "the same"
            if self._head and (keys := history.changed_keys(tip, self._head)):
                differences = "differs in " + ", ".join(keys)
            rows.append((tag("b", ref.name), role, self._link(ref.hash), history.label(tip), differences))
        intro = "Going back to an earlier step opens a new branch. What had happened is kept on the old one."
        return [tag("p", intro), table(("Name", "Kind", "Ends at", "State", "Against the outcome"), rows)]

    def steps(self) -> Content:
        entries = self._thread.entries(oldest_first=True)
        branches = {position: entry.details.get("branch") for position, entry in entries}
        return tag("ol.steps", (self._step(step, branches.get(step.position)) for step in self._steps))

    def _step(self, step: Checkpoint, branch: str | None) -> Html:
        number, commit = self._numbers[step.hash], step.commit
        ran = history.names(node for node in history.nodes_run(step) if node != "__start__")
        title = f"{ran} ran" if ran and commit.source == "loop" else history.label(step)
        if commit.source == "loop" and not ran:
            title = "input taken in" if step.parent_hash else "started"
        place = f"inside {history.subgraph_name(commit.namespace)}" if commit.namespace else f"on {branch}"
        facts: list[Content] = [when(commit.time), f" · {place}"]
        if step.parent_hash and self._numbers.get(step.parent_hash) != number - 1:
            facts += [" · continues from ", self._link(step.parent_hash)]
        return tag(
            "li.by-hand" if commit.source == "update" else "li",
            tag("h3", f"Step {number}: {title}"),
            tag("p.quiet", facts, " · ", tag("code", step.hash[:12], title=step.hash)),
            _changes(step),
            id=f"step-{number}",
        )

    def housekeeping(self) -> Content:
        rows = [
            (when(move.time), _person(move.actor), _move(move), move.message)
            for move in reversed(list(history.reflog(self._thread)))
            if move.kind != "commit"
        ]
        return table(("When", "Who", "What", "Why"), rows) if rows else _nothing("None is in this record.")


def _happened(recorded: Recorded) -> bool:
    """False for a copy of an earlier event, and for an error that only frees an answer."""
    return not recorded.event.details.keys() & {"carried", "released"}


def _move(move: history.Move) -> str:
    return f"the run {move.description}" if move.kind == "checkout" else f"{move.name}: {move.description}"


def _attached(recorded: Recorded) -> Content:
    return value(history.view(recorded)["attachments"].get("value"))


def _written(recorded: Recorded) -> Content:
    return fields((write["key"], value(write["value"])) for write in history.view(recorded)["writes"])


def _input(events: list[Recorded]) -> Content:
    for found in events:
        if found.event.node == "__start__":
            return _written(found) if found.event.writes else _attached(found)
    return value(None)


def _changes(step: Checkpoint) -> Content:
    parent = step.parent()
    if parent is None and step.parent_hash:
        return [
            _nothing("The step before was pruned, so these are all the values:"),
            value(history.value_at(step)),
        ]
    changes = history.diff(parent, step)
    return (
        fields((history.format_path(change.path), _change(change)) for change in changes) if changes else None
    )


def _change(change: history.Change) -> Content:
    if change.kind == "reordered":
        return f"moved from place {change.old + 1} to place {change.new + 1}"
    if change.kind == "added":
        return value(change.new)
    old = tag(
        "div.was", tag("span.quiet", "removed " if change.kind == "removed" else "was "), value(change.old)
    )
    return (
        old
        if change.kind == "removed"
        else [old, tag("div.now", tag("span.quiet", "now "), value(change.new))]
    )
