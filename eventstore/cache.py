"""A cache bounded by the size of what it holds."""

from __future__ import annotations

from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Cache(Generic[K, V]):
    """Two generations: when the young one is full, the old one goes. A race costs at most a miss."""

    def __init__(self, budget: int) -> None:
        self._budget = budget // 2
        self.clear()

    def clear(self) -> None:
        self._young: dict[K, V] = {}
        self._old: dict[K, V] = {}
        self._size = 0

    def get(self, key: K) -> V | None:
        found = self._young.get(key)
        return self._old.get(key) if found is None else found

    def put(self, key: K, value: V, size: int) -> None:
        if self._size > self._budget:
            self._old, self._young, self._size = self._young, {}, 0
        self._young[key] = value
        self._size += size
