"""Time travel over HTTP: LangGraph's API, and the page, on any store. See docs/server.md."""

from elsewhen.eventstore import require_extra

require_extra("server", "starlette", "uvicorn", "pydantic")

from .access import Token, parse_tokens  # noqa: E402
from .app import create_app  # noqa: E402
from .hosting import running, serve  # noqa: E402
from .limits import Limits  # noqa: E402

__all__ = ["Limits", "Token", "create_app", "parse_tokens", "running", "serve"]
