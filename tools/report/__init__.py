"""One self-contained page that tells someone who does not program what happened in a thread."""

from .page import write_report

__all__ = ["write_report"]
