"""History on threads written straight to the store, with no engine."""

import datetime
import json
from collections import OrderedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elsewhen.eventstore import Commit, Event, NotFound, Refused, Store, encode, history, remove_commits


def step(thread, parent, state, node="node", *, writes=None, next=("node",), reads=None, **fields):
    """Commit `state` as the result of `node`, which by default wrote the keys that changed."""
    old = parent.values() if parent else {}
    written = writes or {
        node: {key: value for key, value in state.items() if repr(old.get(key)) != repr(value)}
    }
    start = parent.commit.checkpoint_id if parent else ""
    events = [
        Event(
            "write",
            start,
            node=name,
            task=name,
            reads=reads,
            writes=[(k, encode(v)) for k, v in made.items()],
        )
        for name, made in written.items()
    ]
    writer = thread.writer(exclusive=False)
    commit = Commit(**{"source": "loop", "next": next} | fields)
    made = writer.commit(parent, commit, {key: encode(value) for key, value in state.items()}, events)
    writer.flush()
    return made


def chain(*states, thread=None):
    """Node n0 makes the first state, n1 the next, and so on."""
    thread, commits = thread or Store.memory().thread("t", create=True), [None]
    for number, state in enumerate(states):
        commits.append(step(thread, commits[-1], state, f"n{number}", next=(f"n{number + 1}",)))
    return thread, commits[1:]


def changes(old, new, path=()):
    _, commits = chain(old, new)
    return [(history.format_path(c.path), c.kind, c.old, c.new) for c in history.diff(*commits, path)]


def authors(states, path=()):
    return {history.format_path(row.path): row.author for row in history.blame(chain(*states)[1][-1], path)}


@pytest.fixture
def forked(store):
    """main has four commits; fork-1, which is HEAD, leaves it after the second."""
    thread, main = chain(*({"n": n} for n in range(4)), thread=store.thread("t", create=True))
    return thread, main, step(thread, main[1], {"n": 20}, "other", next=())


def test_every_kind_of_rev_resolves(forked):
    thread, main, fork = forked
    history.set_tag(thread, "v1", main[2])
    expected = {
        "HEAD": fork, "fork-1": fork, "main": main[3], "v1": main[2], "v1~": main[1], "main~2~1": main[0],
        "HEAD~0": fork,
        main[2].hash: main[2], main[2].hash[:10].upper(): main[2],
        main[3].commit.checkpoint_id + "~1": main[2],
        "before:n1": main[0], "after:n1": main[1],
        "after:other~1": main[1],
    }  # fmt: skip
    assert {rev: history.resolve(thread, rev).hash for rev in expected} == {
        r: c.hash for r, c in expected.items()
    }


@pytest.mark.parametrize(
    ("rev", "hint"),
    [("mian", "'main'"), ("head", "'HEAD'"), ("n1", "before:n1"), ("after:othr", "'other'"),
     ("HEAD~3", "HEAD~2"), ("after:n3", "'n1'"), ("", "elsewhen log"), ("~", "elsewhen log")],
)  # fmt: skip
def test_an_unknown_rev_names_what_is_near(forked, rev, hint):
    with pytest.raises(NotFound) as caught:
        history.resolve(forked[0], rev)
    assert hint in caught.value.hint


def test_an_ambiguous_prefix_lists_its_commits():
    thread, by_prefix, last = Store.memory().thread("t", create=True), {}, None
    while (other := by_prefix.setdefault((last := step(thread, last, {})).hash[:4], last)) is last:
        pass
    with pytest.raises(NotFound, match="2 commits") as caught:
        history.resolve(thread, last.hash[:4])
    assert last.hash[:12] in caught.value.hint and other.hash[:12] in caught.value.hint


def test_any_object_is_found_by_its_hash(forked):
    thread, main, _ = forked
    for id in (main[2].id, main[2].tree_id, main[2].event_ids[0], main[2].state()["n"].id):
        assert history.find_object(thread, id.hex()[:12]).id == id
    assert history.find_object(thread, "0" * 20) is None


def test_log_follows_parents_and_lists_a_shared_commit_once(forked):
    thread, main, fork = forked

    def numbers(*tips, **filters):
        return [entry.checkpoint.values()["n"] for entry in history.log(thread, *tips, **filters)]

    assert numbers() == [20, 1, 0]
    assert numbers(history.all_tips(thread)) == [20, 3, 2, 1, 0]
    assert numbers([main[3], main[1]], node="n2") == [2]
    assert numbers(since=fork.commit.time) == [20]


def test_log_filters_by_path():
    thread, commits = chain({"a": {"x": 1}}, {"a": {"x": 1, "y": 1}}, {"a": {"x": 2, "y": 1}}, {"a": 5})
    assert [entry.checkpoint.id for entry in history.log(thread, key="a.x")] == [
        commits[n].id for n in (3, 2, 0)
    ]


def test_checkout_detaches_and_the_next_commit_opens_a_branch(forked):
    thread, main, _ = forked
    history.checkout(thread, main[3].hash)
    assert thread.summary().branch == "main"
    history.checkout(thread, "main~1", actor="dana", message="look")
    assert (thread.summary().branch, thread.head().id) == (None, main[2].id)
    move = next(history.reflog(thread))
    assert (move.kind, move.name, move.hash, move.actor, move.message) == (
        "checkout",
        "HEAD",
        main[2].hash,
        "dana",
        "look",
    )
    step(thread, thread.head(), {"n": 9})
    assert thread.summary().branch == "fork-2" and thread.ref("main").id == main[3].id


def test_head_follows_a_renamed_branch(forked):
    thread, _, fork = forked
    history.rename_branch(thread, "fork-1", "promo")
    assert (thread.summary().branch, thread.head().id) == ("promo", fork.id)
    assert [ref.name for ref in thread.refs()] == ["main", "promo"]


def test_no_naming_loses_a_commit(forked):
    thread, main, _ = forked
    history.set_tag(thread, "v1", "main")
    before = thread.refs()
    for refused in (
        lambda: history.set_branch(thread, "main", main[0]),
        lambda: history.set_tag(thread, "main", main[0]),
        lambda: history.set_tag(thread, "v1", main[0]),
        lambda: history.rename_branch(thread, "fork-1", "main"),
        lambda: history.delete_tag(thread, "main"),
    ):
        with pytest.raises((Refused, NotFound)):
            refused()
    assert thread.refs() == before
    history.delete_tag(thread, "v1")
    assert len(list(history.log(thread, history.all_tips(thread)))) == 5


@pytest.mark.parametrize(
    "name", ["", "HEAD", "a b", "a~1", "before:x", "-x", "a\n", "0123456789abcdef", "x" * 201]
)
def test_a_name_that_could_not_be_a_rev_is_refused(forked, name):
    with pytest.raises(Refused):
        history.set_branch(forked[0], name)


def test_a_pruned_or_foreign_commit_cannot_be_checked_out(forked):
    thread, main, _ = forked
    remove_commits(thread, [main[2].id])
    for checkpoint in (main[2], chain({"n": 1})[1][0]):
        with pytest.raises(NotFound):
            history.checkout(thread, checkpoint)
    assert [entry.checkpoint.id for entry in history.log(thread, [history.resolve(thread, "main")])] == [
        main[3].id
    ]
    assert "(pruned)" in [move.description for move in history.reflog(thread)]


@given(st.lists(st.text() | st.integers(-99, 99), max_size=4))
def test_paths_survive_formatting(path):
    assert history.parse_path(history.format_path(path)) == tuple(path)


def test_a_wrong_path_says_what_is_there():
    [commit] = chain({"loan": {"amount": 5, "parties": ["Ann"]}})[1]
    assert (
        history.value_at(commit, "loan.parties[-1]") == history.value_at(commit, "loan['parties'].0") == "Ann"
    )
    for path, words in {
        "loan.amont": "'amount'",
        "loan.parties[1]": r"\[0\] to \[0\]",
        "loan.amount.x": "single",
    }.items():
        with pytest.raises(NotFound, match=words):
            history.value_at(commit, path)
    with pytest.raises(Refused, match="character 5"):
        history.value_at(commit, "loan[")


def test_diff_is_structural():
    assert changes(
        {"a": {"x": 1, "y": [1, 2]}, "gone": 1}, {"a": {"x": True, "y": [0, 1, 2]}, "new": None}
    ) == [
        ("a.x", "changed", 1, True),
        ("a.y[0]", "added", None, 0),
        ("gone", "removed", 1, None),
        ("new", "added", None, None),
    ]


def test_diff_matches_items_by_id():
    a, b, c, d = ({"id": id, "text": id} for id in "abcd")
    assert changes({"m": [a, b, c]}, {"m": [b | {"text": "B"}, c, d]}) == [
        ("m[0]", "removed", a, None),
        ("m[0].text", "changed", "b", "B"),
        ("m[2]", "added", None, d),
    ]
    assert changes({"m": [a, b, c]}, {"m": [b, c, a]}) == [("m[2]", "reordered", 0, 2)]


def test_diff_notices_a_change_that_json_hides():
    assert changes({"d": datetime.date(2027, 1, 2)}, {"d": "2027-01-02"}) == [
        ("d", "changed", "2027-01-02", "2027-01-02")
    ]


items = st.lists(
    st.integers(0, 3) | st.fixed_dictionaries({"id": st.sampled_from("abc"), "n": st.integers(0, 1)}),
    max_size=7,
)


@given(items, items)
def test_a_list_diff_accounts_for_every_item(old, new):
    found = changes({"l": old}, {"l": new})
    whole = [kind for path, kind, *_ in found if path.endswith("]")]
    assert len(new) - len(old) == whole.count("added") - whole.count("removed")
    assert bool(found) == (repr(old) != repr(new))


def test_blame_follows_items_as_a_window_moves():
    windows = [["a"], ["a", "b"], ["b", "c"], ["b", "c", "d"], ["b", "C", "d"]]
    expected = {"[0]": "n1", "[1]": "n4", "[2]": "n3"}
    assert authors([{"w": w, "same": 1} for w in windows]) == {"same": "n0"} | {
        f"w{i}": n for i, n in expected.items()
    }
    assert authors([{"o": {"w": w}} for w in windows], "o.w") == {f"o.w{i}": n for i, n in expected.items()}


def test_blame_tells_the_fields_of_a_moved_item_apart():
    first = {"id": "a", "x": 1, "y": 1}
    states = [{"l": [first]}, {"l": [{"id": "b"}, first]}, {"l": [{"id": "b"}, first | {"y": 2}]}]
    assert authors(states, "l[-1]") == {"l[1].id": "n0", "l[1].x": "n0", "l[1].y": "n2"}


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), max_size=12))
def test_blame_agrees_with_a_list_whose_items_name_their_authors(edits):
    states = [{"l": ["n0"]}]
    for number, (at, inserts) in enumerate(edits, 1):
        old = states[-1]["l"]
        states.append({"l": [*old[:at], f"n{number}", *old[at:]] if inserts else old[:at] + old[at + 1 :]})
    rows = [row for row in history.blame(chain(*states)[1][-1]) if len(row.path) > 1]
    assert [row.author for row in rows] == [row.value for row in rows] == states[-1]["l"]


@pytest.mark.parametrize("holder", [dict, OrderedDict])
@pytest.mark.parametrize("sequence", [list, tuple])
def test_blame_reaches_into_any_container(holder, sequence):
    versions = [None, [], ["a"], ["a", (1,)], ["z", "a", (1,)], ["z", (1,), "b"], ["z", (1,), "b"]]
    states = [
        {"m": {"n": n, "in": holder(fixed=1, seen=seen and sequence(seen))}}
        for n, seen in enumerate(versions)
    ]
    assert authors(states, "m.in.seen") == {"m.in.seen[0]": "n4", "m.in.seen[1]": "n3", "m.in.seen[2]": "n5"}
    assert authors(states, "m.in") == {"m.in.fixed": "n0", "m.in.seen": "n5"}
    assert authors(states, "m") == {"m.n": "n6", "m.in": "n5"}
    assert authors([{"m": sequence("a")}, {"m": sequence("ab")}], "m") == {"m[0]": "n0", "m[1]": "n1"}


def test_blame_tells_parallel_writers_apart():
    thread, [first] = chain({"l": [], "sum": 0})
    merged = step(
        thread, first, {"l": [1, 2], "sum": 3}, writes={"a": {"l": [1], "sum": 1}, "b": {"l": [2], "sum": 2}}
    )
    assert [row.author for row in history.blame(merged)] == ["a, b", "a", "b"]


def test_why_leaves_out_what_did_not_feed_the_key():
    thread, commit = Store.memory().thread("t", create=True), None
    for node, reads, state in [
        ("overwritten", [], {"a": 0}),
        ("source", [], {"a": 1}),
        ("bystander", [], {"a": 1, "b": 1}),
        ("sink", ["a"], {"a": 1, "b": 1, "c": 2}),
        ("later", [], {"a": 5, "b": 1, "c": 2}),
    ]:
        commit = step(thread, commit, state, node, reads=reads)
    assert [(cause.author, cause.given) for cause in history.why(commit, "c")] == [
        ("sink", ("a",)),
        ("source", ()),
    ]


def test_bisect_finds_each_turning_point_in_few_tries():
    _, commits = chain(*({"n": n} for n in range(33)))
    for limit in range(34):
        tried = []
        found = history.bisect(
            commits[-1], lambda c, tried=tried, limit=limit: tried.append(c) or c.values()["n"] < limit
        )
        assert (found and found.values()["n"]) == (limit if limit < 33 else None) and len(tried) <= 7


def test_bisect_can_try_every_commit():
    _, commits = chain(*({"n": n} for n in range(9)))

    def is_good(commit):
        return commit.values()["n"] % 4 != 1

    assert history.bisect(commits[-1], is_good) is None
    assert history.bisect(commits[-1], is_good, every=True).id == commits[1].id
    assert history.bisect(commits[-1], is_good, good=commits[1], every=True).id == commits[5].id
    with pytest.raises(Refused):
        history.bisect(commits[2], is_good, good=commits[5])


def test_threads_are_filtered_and_paged(store):
    for number in range(6):
        step(store.thread(f"order-{number}", create=True), None, {}, next=("node",) * (number % 2))
    store.thread("chat", create=True)

    def listed(**filters):
        return [row.name for row in history.list_threads(store, **filters)]

    assert listed(limit=2, offset=1) == ["order-5", "order-4"]
    assert listed(kind="paused", offset=1) == ["order-3", "order-1"]
    assert listed(match="ORDER-[12]") == ["order-2", "order-1"]
    assert listed(match="hat") == listed(kind="empty") == ["chat"]
    assert listed(since=store.thread("order-5").summary().updated) == ["chat", "order-5"]


def test_written_files_stay_in_their_folder_and_apart(tmp_path):
    state = {"../up": 1, "a": "text", "A": b"\0", "": {"x": 1}, "con": 2, "é" * 300: 3}
    [commit] = chain(state)[1]
    files = history.write_state(commit, tmp_path / "out")
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == set(files.values())
    assert {path.parent.name for path in files.values()} == {"out"}
    assert len({path.stem.lower() for path in files.values()} - {"con"}) == len(state)
    assert (files["a"].read_text(), files["A"].read_bytes(), json.loads(files[""].read_text())) == (
        "text",
        b"\0",
        {"x": 1},
    )
    with pytest.raises(Refused, match="not an empty folder"):
        history.write_state(commit, tmp_path / "out")
