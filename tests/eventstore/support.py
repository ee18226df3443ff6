"""Writing commits without a graph."""

from elsewhen.eventstore import Commit, Event, encode


def queue(writer, parent, values, **fields):
    """Queue a commit that changes `values` and keeps the parent's other keys."""
    writes = [(key, encode(value)) for key, value in values.items()]
    start = parent.commit.checkpoint_id if parent else ""
    event = Event("edit", start, fields.get("namespace", ""), writes=writes)
    state = {**(parent.state() if parent else {}), **dict(writes)}
    return writer.commit(parent, Commit(**fields), state, [event])


def put(thread, parent, values, **fields):
    """Store one commit, as an edit of `parent` would."""
    writer = thread.writer(None if fields.get("namespace") else parent)
    checkpoint = queue(writer, parent, values, **fields)
    writer.flush()
    return checkpoint


def line(thread, states, **fields):
    """Store one commit for each of `states`, after the head."""
    checkpoints = [thread.head()]
    writer = thread.writer(checkpoints[0])
    for values in states:
        checkpoints.append(queue(writer, checkpoints[-1], values, **fields))
    writer.flush()
    return checkpoints[1:]


def tips(thread):
    return {ref.name: ref.hash for ref in thread.refs()}
