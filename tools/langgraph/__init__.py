"""Real LangGraph on an elsewhen store; see docs/langgraph.md."""

from elsewhen.eventstore import require_extra

require_extra("langgraph", "langgraph", "langchain_core")

from .foreign import allow_constructor  # noqa: E402
from .importer import Imported, IncompleteImport, import_checkpoints  # noqa: E402
from .saver import ElsewhenSaver  # noqa: E402
from .sources import check_source  # noqa: E402

__all__ = [
    "ElsewhenSaver",
    "Imported",
    "IncompleteImport",
    "allow_constructor",
    "check_source",
    "import_checkpoints",
]
