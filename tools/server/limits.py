"""The sizes and times past which the server refuses or gives up."""

import attrs


@attrs.frozen(kw_only=True)
class Limits:
    body_bytes: int = 32 << 20
    runs: int = 2000
    """Unfinished runs on this server."""
    queue: int = 100
    """Unfinished runs on one thread."""
    backlog_bytes: int = 8 << 20
    """How far a client may lag behind a stream, and how much of a resumable one is kept."""
    patience: float = 20
    """Seconds, in all, that a run waits for a client that lags further."""
    lease: float = 10
    """Seconds of silence after which a server's runs count as dead."""
