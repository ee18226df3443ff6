"""The lines to the left of a log, which show where branches part."""

from __future__ import annotations


class Lanes:
    """Give it commits newest first. Each lane runs down to the commit that it is waiting for."""

    def __init__(self) -> None:
        self._awaited: list[bytes | None] = []

    def join(self, commit: bytes) -> str | None:
        """The row on which the lanes that lead to `commit` meet, if there are several."""
        lanes = [lane for lane, awaited in enumerate(self._awaited) if awaited == commit]
        if len(lanes) < 2:
            return None
        first, last = lanes[0], lanes[-1]
        cells = self._cells()
        for lane in range(first + 1, last):
            cells[lane] = "┴─" if lane in lanes else "│─" if self._awaited[lane] else "──"
        cells[first], cells[last] = "├─", "╯ "
        for lane in lanes[1:]:
            self._awaited[lane] = None
        return "".join(cells)

    def place(self, commit: bytes, parent: bytes | None, mark: str) -> str:
        """The row of `commit`. Call `join` first."""
        while self._awaited and self._awaited[-1] is None:
            self._awaited.pop()
        if commit not in self._awaited and None not in self._awaited:
            self._awaited.append(None)
        lane = self._awaited.index(commit if commit in self._awaited else None)
        cells = self._cells()
        cells[lane] = f"{mark} "
        self._awaited[lane] = parent
        return "".join(cells)

    def between(self) -> str:
        """A row without a commit."""
        return "".join(self._cells())

    def _cells(self) -> list[str]:
        return ["│ " if awaited else "  " for awaited in self._awaited]
