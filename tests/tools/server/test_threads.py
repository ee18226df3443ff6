import uuid

import pytest
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError

from elsewhen.tools.loading import attach

from . import graphs


def test_a_new_thread_is_empty_and_its_name_is_taken(server):
    made = server.sdk.threads.create(metadata={"a": 1})
    assert (made["status"], made["values"], made["metadata"]) == ("idle", None, {"a": 1})
    assert server.sdk.threads.get_state(made["thread_id"])["checkpoint"] is None
    assert server.sdk.threads.get_history(made["thread_id"]) == []
    with pytest.raises(ConflictError):
        server.thread(thread_id=made["thread_id"])
    assert server.sdk.threads.create(thread_id=made["thread_id"], if_exists="do_nothing") == made


@pytest.mark.parametrize("name", ["1", "loans/2027/state", "a b?c#d%2F", "..", "line\nbreak", "贷款"])
def test_a_thread_made_in_python_is_served_whatever_its_name(server, engine, name):
    app = attach(graphs.build(engine)["agent"], server.store)
    app.invoke({"messages": [("user", "Multiply 2 and 3")]}, {"configurable": {"thread_id": name}})
    assert server.sdk.threads.get(name)["values"]["messages"][-1]["content"] == "The result is 6"
    server.sdk.threads.update_state(name, {"messages": [["user", "Multiply 4 and 5"]]}, as_node="tools")
    assert server.sdk.runs.wait(name, "agent")["messages"][-1]["content"] == "The result is 20"
    assert server.get("/threads/-/branches", thread_id=name)["branch"] == "main"


def test_metadata_is_merged(server):
    thread = server.thread(metadata={"a": 1, "b": 1})
    assert server.sdk.threads.update(thread, metadata={"b": 2})["metadata"] == {"a": 1, "b": 2}
    assert server.sdk.threads.update(thread, metadata={"c": 3}, return_minimal=True) is None
    server.sdk.runs.wait(thread, "steps", input={})
    metadata = server.sdk.threads.get(thread)["metadata"]
    assert metadata.items() >= {"a": 1, "b": 2, "c": 3, "graph_id": "steps"}.items()


def test_search_filters_sorts_and_pages(server):
    mine = {"batch": str(uuid.uuid4())}
    done, asking, failed = made = [server.thread(metadata=mine) for _ in range(3)]
    server.sdk.runs.wait(failed, "steps", input={"gate": "broken"}, raise_error=False)
    server.sdk.runs.wait(asking, "approval", input={"log": []})
    server.sdk.runs.wait(done, "steps", input={"log": []})

    def search(**filters):
        return [thread["thread_id"] for thread in server.sdk.threads.search(metadata=mine, **filters)]

    assert search() == made[::-1]
    assert search(sort_by="updated_at") == made
    assert search(sort_order="asc", offset=1, limit=1) == [asking]
    assert [search(status=status) for status in ("idle", "interrupted", "error")] == [
        [done],
        [asking],
        [failed],
    ]
    assert search(values={"log": ["first", "second"]}) == search(ids=[done, "unknown"]) == [done]
    assert server.sdk.threads.count(metadata=mine) == 3
    assert server.sdk.threads.search(ids=[done], select=["status"]) == [{"status": "idle"}]
    page = server.http.post("/threads/search", json={"metadata": mine, "limit": 2})
    assert page.headers["x-pagination-next"] == "2"


def test_a_copy_goes_its_own_way(server):
    source = server.thread(metadata={"a": 1})
    server.sdk.runs.wait(source, "approval", input={"log": []})
    copy = server.sdk.threads.copy(source)
    assert (copy["status"], copy["metadata"]["a"]) == ("interrupted", 1)
    assert server.sdk.runs.wait(copy["thread_id"], "approval", command={"resume": "yes"})["log"] == ["yes"]
    assert server.sdk.threads.get(source)["values"]["log"] == []


def test_deleting_a_thread_erases_it_and_ends_its_run(server, gate):
    thread = server.thread()
    parts = server.sdk.runs.stream(thread, "steps", input=gate.input)
    next(parts)
    assert gate.reached.wait(60)
    server.sdk.threads.delete(thread)
    assert list(parts)[-1].event == "error"
    assert server.store.find(thread) is None
    with pytest.raises(NotFoundError):
        server.sdk.threads.get(thread)


def test_a_thread_can_start_with_steps(server):
    def steps(node):
        return [{"updates": [{"values": {"log": ["given"]}, "as_node": node}]}]

    thread = server.thread(graph_id="steps", supersteps=steps("first"))
    assert server.sdk.runs.wait(thread, "steps") == {"log": ["given", "second"]}
    with pytest.raises(UnprocessableEntityError):
        server.thread(thread_id="half made", graph_id="steps", supersteps=steps("ghost"))
    assert server.store.find("half made") is None


def test_each_graph_is_an_assistant(server):
    [found] = server.sdk.assistants.search(graph_id="agent")
    assistant = found["assistant_id"]
    assert server.sdk.assistants.get(assistant) == server.sdk.assistants.get("agent") == found
    assert server.sdk.assistants.count() == len(server.get("/session")["graphs"])
    edges = server.sdk.assistants.get_graph(assistant)["edges"]
    assert {"source": "assistant", "target": "tools", "conditional": True} in edges
    assert "inner:send" in [
        node["id"] for node in server.sdk.assistants.get_graph("nested", xray=True)["nodes"]
    ]
    schemas = server.sdk.assistants.get_schemas("steps")
    assert schemas["state_schema"]["properties"]["due"]["format"] == "date"
    assert "messages" in server.sdk.assistants.get_schemas(assistant)["input_schema"]["properties"]
    assert (
        server.sdk.runs.wait(None, assistant, input={"messages": "Multiply 2 and 2"})["messages"][2][
            "content"
        ]
        == "4"
    )
    with pytest.raises(NotFoundError):
        server.sdk.assistants.get("ghost")
