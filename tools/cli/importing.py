"""import: LangGraph's checkpoints, or a bundle."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import attrs
import typer

from .options import ActorOption, JsonOption, StoreOption, open_store, who
from .output import counted, progress, say, say_json, size

if TYPE_CHECKING:
    from ..langgraph import Imported

_SOURCE = "A SqliteSaver's file, a PostgresSaver's URL, or a bundle from `elsewhen export`."


def import_(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE)],
    threads: Annotated[
        list[str] | None, typer.Argument(metavar="[THREAD]...", help="Only these of a saver's threads.")
    ] = None,
    actor: ActorOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add LangGraph's checkpoints, or a bundle, to the store. The source is only read.

    It can be interrupted and repeated: only what the store lacks is added.

    Example: `elsewhen import checkpoints.sqlite`
    """
    from elsewhen.eventstore.audit import is_bundle

    if not is_bundle(source):
        _import_checkpoints(source, threads or None, store, as_json)
    elif threads:
        raise typer.BadParameter("a bundle holds one thread, so name none")
    else:
        _import_bundle(source, who(actor), store, as_json)


def _import_bundle(path: str, actor: str, location: str | None, as_json: bool) -> None:
    from elsewhen.eventstore.audit import import_bundle

    from .transfer import describe

    with open_store(location, create=True) as store, progress("Importing") as report:
        transfer = import_bundle(store, path, actor=actor, progress=report)
    if as_json:
        say_json(attrs.asdict(transfer))
    else:
        describe(transfer)


def _import_checkpoints(source: str, threads: list[str] | None, location: str | None, as_json: bool) -> None:
    from elsewhen.eventstore.audit import file_size

    from ..langgraph import IncompleteImport, check_source, import_checkpoints

    check_source(source)  # So that a mistyped name makes no empty store.
    with open_store(location, create=True) as store:
        try:
            with progress("Importing") as report:
                imported = import_checkpoints(store, source, threads, progress=report)
        except IncompleteImport as error:
            assert error.report is not None
            _describe(error.report, not threads, file_size(store), as_json)
            raise
        _describe(imported, not threads, file_size(store), as_json)


def _describe(imported: Imported, is_whole: bool, file: int | None, as_json: bool) -> None:
    if as_json:
        say_json(attrs.asdict(imported) | {"store_file_bytes": file})
        return
    added, threads = counted(imported.added, "new checkpoint"), counted(imported.threads, "thread")
    say(f"Imported {added} from ", (imported.source, "bold"), f" ({threads}).")
    say(f"Read back {counted(imported.checked, 'checkpoint')}, each equal to its source.")
    before = f"{size(imported.source_bytes)} in the source, " if is_whole and imported.source_bytes else ""
    whole = "" if file is None else f" The whole store, with its indexes, is {size(file)}."
    say(f"Size: {before}{size(imported.stored_bytes)} here.{whole}")
