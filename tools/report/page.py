"""The report as a whole: its heading, the result of verification, and its sections."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files

from elsewhen.eventstore import Damaged, Thread, now
from elsewhen.eventstore.audit import Anchor, PublicKey, Verification, anchor, private_file, verify

from .markup import Content, Html, tag, when
from .story import Story

_SECTIONS: dict[str, Callable[[Story], Content]] = {
    "Outcome": Story.outcome,
    "Inputs": Story.inputs,
    "Changes by hand": Story.edits,
    "Questions and answers": Story.answers,
    "Actions in the outside world": Story.effects,
    "Errors": Story.errors,
    "Branches": Story.branches,
    "Every step": Story.steps,
    "Switches of branch and labels": Story.housekeeping,
}

_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""

_LIMITS = (
    "Names and times are what the program and its users stated; the check shows that they have not changed "
    "since, not that they were true. This page is a view of the record and is not itself tamper-proof. To "
    "check for yourself, ask for the thread's bundle and run "
)
_ANCHOR = "The store's anchor at the time of this report, which you may keep for later checks:"


def write_report(
    thread: Thread,
    path: str | os.PathLike[str],
    *,
    anchors: Sequence[Anchor] = (),
    signer: PublicKey | None = None,
) -> Verification:
    """Verify a thread, and write the result and the thread's story as one HTML file."""
    result = verify(thread.store, thread.name, anchors=anchors, signer=signer)
    style = Html(files(__name__.rpartition(".")[0]).joinpath("report.css").read_text("utf-8"))
    head = tag("head", Html(_HEAD), tag("title", f"Record of {thread.name}"), tag("style", style))
    heading = tag(
        "header",
        tag("p.quiet", "Record of a run"),
        tag("h1", thread.name),
        tag(
            "p.quiet",
            "Started ",
            when(thread.as_found.created),
            " · reported ",
            when(now()),
            " · times in UTC",
        ),
    )
    footer = tag(
        "footer",
        tag("h2", "What this report proves"),
        tag("p", _LIMITS, tag("code", "elsewhen verify --bundle FILE --anchor FILE"), "."),
        [tag("p", _ANCHOR), tag("pre", str(anchor(thread.store)))] if result.ok else None,
    )
    body = tag(
        "body",
        heading,
        tag("main", _verdict(result), None if result.unsafe_to_read else _sections(thread)),
        footer,
    )
    with private_file(path) as file:
        file.write(f"<!doctype html>\n{tag('html', head, body, lang='en').source}\n".encode())
    return result


def _verdict(result: Verification) -> Html:
    if not result.ok:
        problems = tag("ul", (tag("li", str(problem)) for problem in result.problems))
        warning = tag("p", "Do not rely on anything below until these findings are explained.")
        return tag("section.verdict.failed", tag("h2", "✗ The record failed its check"), warning, problems)
    checked = f"All {result.commits:,} steps match the fingerprints that were taken when they were stored. "
    removals = (tag("p", f"On the record, {removal.message}") for removal in result.removals)
    return tag(
        "section.verdict",
        tag("h2", "✓ The record passed its check"),
        tag("p", checked, _anchoring(result)),
        removals,
    )


def _anchoring(result: Verification) -> str:
    if not result.is_vouched_for:
        lack = "It was not compared with" if result.newer_than_anchor is None else "All of it is newer than"
        return (
            f"{lack} an anchor (a fingerprint kept by someone else), so this check would "
            "not notice if its latest steps had been dropped or all of it rewritten."
        )
    signed = f", signed by key {result.signed_by}" if result.signed_by else ""
    covered = (
        f"That does not cover the last {result.newer_than_anchor:,} of its {result.entries:,} entries."
        if result.newer_than_anchor
        else "The anchor covers all of it."
    )
    return f"It also matches the anchor that was kept elsewhere{signed}. {covered}"


def _sections(thread: Thread) -> Iterator[Html]:
    try:
        story = Story(thread)
    except Damaged as error:
        yield _unreadable(error)
        return
    for title, tell in _SECTIONS.items():
        try:
            yield tag("section", tag("h2", title), tell(story))
        except Damaged as error:
            yield tag("section", tag("h2", title), _unreadable(error))


def _unreadable(error: Damaged) -> Html:
    return tag("p.was", f"This cannot be shown, because {error.message}.")
