"""Handles on one thread, made at the same time."""

from concurrent.futures import ThreadPoolExecutor


def test_handles_found_at_once_share_their_pack(store, jostled):
    with ThreadPoolExecutor(4) as pool:
        for name in map(str, range(20)):
            store.thread(name, create=True)
            first, *others = pool.map(store.find, [name] * 4)
            assert all(other.pack is first.pack for other in others)
