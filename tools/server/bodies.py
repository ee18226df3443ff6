"""What requests may hold, from the JSON body and the query together. Unknown fields are ignored."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, Field, model_validator

from elsewhen.eventstore import Checkpoint, NotFound, Thread

from .records import CancelAction

Json = dict[str, Any]
Limit = Annotated[int, Field(ge=1, le=1000)]
Offset = Annotated[int, Field(ge=0, le=1 << 40)]
Mode = Literal[
    "values", "updates", "messages", "messages-tuple", "custom", "checkpoints", "tasks", "debug", "tools"
]


def _listed(value: Any) -> Any:
    """A query gives a list as one word, as words with commas, or as JSON."""
    if isinstance(value, str):
        return [word for part in value.strip("[]").split(",") if (word := part.strip('" '))]
    return value


Modes = Annotated[list[Mode], BeforeValidator(_listed)]
Names = Annotated[list[str], BeforeValidator(_listed)]


class Body(BaseModel, defer_build=True):
    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


def _unsupported(value: Any) -> None:
    if value:
        raise ValueError("this server does not support it")


Unsupported = Annotated[None, BeforeValidator(_unsupported)]


class At(Body):
    """The clients name a checkpoint in three ways."""

    checkpoint_id: str | None = Field(
        None,
        validation_alias=AliasChoices(
            "checkpoint_id",
            AliasPath("checkpoint", "checkpoint_id"),
            AliasPath("configurable", "checkpoint_id"),
            AliasPath("config", "configurable", "checkpoint_id"),
        ),
    )
    namespace: str | None = Field(
        None, validation_alias=AliasChoices("checkpoint_ns", AliasPath("checkpoint", "checkpoint_ns"))
    )
    checkpoint: Json | None = None

    def find_in(self, thread: Thread) -> Checkpoint | None:
        """None stands for HEAD. A subgraph's namespace alone stands for its latest checkpoint."""
        if self.checkpoint_id is not None:
            return thread.get(self.checkpoint_id, self.namespace or None)
        if not self.namespace:
            return None
        if (latest := thread.latest(self.namespace)) is None:
            raise NotFound(f"thread {thread.name!r} has no checkpoint in namespace {self.namespace!r}")
        return latest


class StateQuery(At):
    subgraphs: bool = False


class HistoryQuery(At):
    limit: Limit = 10
    before: str | At | None = None
    metadata: Json = {}


class Update(Body):
    values: Any = None
    as_node: str | None = None
    command: Unsupported = None


class StateUpdate(Update, At):
    message: str | None = Field(None, description="Why. It is recorded with the edit.")


class Superstep(Body):
    updates: list[Update]


class ThreadPatch(Body):
    metadata: Json = {}
    ttl: Unsupported = None


class NewThread(ThreadPatch):
    thread_id: str | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"
    supersteps: list[Superstep] = []


class Page(Body):
    limit: Limit = 10
    offset: Offset = 0
    select: Names = []


class ThreadSearch(Page):
    ids: list[str] | None = None
    metadata: Json = {}
    values: Json = {}
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    sort_by: Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"
    extract: Unsupported = None


class Send(Body):
    node: str
    input: Any = None


class Command(BaseModel, defer_build=True):
    resume: Any = None
    update: Json | list[tuple[str, Any]] | None = None
    goto: str | Send | list[str | Send] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.resume is None and self.update is None and self.goto is None:
            raise ValueError("it needs resume, update or goto")
        return self


class Config(Body):
    configurable: Json = {}
    metadata: Json = {}
    tags: list[str] = []
    recursion_limit: int | None = Field(default=None, ge=1)
    max_concurrency: int | None = Field(default=None, ge=1)


class NewRun(At):
    assistant_id: str
    input: Any = None
    command: Command | None = None
    config: Config = Field(default_factory=Config)
    context: Any = None
    metadata: Json = {}
    stream_mode: Modes = ["values"]
    stream_subgraphs: bool = False
    stream_resumable: bool = False
    interrupt_before: Literal["*"] | list[str] | None = None
    interrupt_after: Literal["*"] | list[str] | None = None
    multitask_strategy: Literal["enqueue", "reject", "interrupt", "rollback"] = "enqueue"
    if_not_exists: Literal["reject", "create"] = "reject"
    on_disconnect: Literal["continue", "cancel"] = "continue"
    on_completion: Literal["delete", "keep"] | None = None
    durability: Literal["sync", "async", "exit"] = "sync"
    repeat_effects: bool = Field(False, description="Let a replay or fork fire declared effects again.")
    reuse: bool = Field(False, description="Give nodes their recorded results where nothing changed.")
    after_seconds: Unsupported = None
    webhook: Unsupported = None

    @property
    def answer(self) -> Any:
        return self.command and self.command.resume

    @model_validator(mode="after")
    def _starts_one_way(self) -> Self:
        if self.input is not None and self.command is not None:
            raise ValueError("give input or command, not both")
        return self


class RunSearch(Page):
    status: Literal["pending", "running", "success", "error", "interrupted", "timeout"] | None = None


class Join(Body):
    stream_mode: Modes = []
    cancel_on_disconnect: bool = False


class Cancel(Body):
    wait: bool = False
    action: CancelAction = "interrupt"


class AssistantSearch(Page):
    graph_id: str | None = None
    name: str = ""
    metadata: Json = {}
    sort_order: Literal["asc", "desc"] = "asc"


class Drawing(Body):
    xray: bool | int = False


class Listing(Page):
    limit: Limit = 50
    q: str = Field("", description="Part of the name, in any case.")
    status: Literal["", "running", "finished", "waiting", "paused", "failed", "empty"] = ""


class TreeQuery(Body):
    after: str = Field("", description="The cursor of an earlier answer.")
    wait: float = Field(0, ge=0, le=60, description="Seconds to wait for a change.")


class Revision(Body):
    rev: str = "HEAD"


class BlameQuery(Revision):
    path: str = ""


class Comparison(Body):
    a: str
    b: str = "HEAD"


class Checkout(Body):
    rev: str
    message: str | None = None


class Assignment(BaseModel, defer_build=True):
    path: list[str | int] = Field(min_length=1)
    value: Any


class Edit(Revision):
    set: list[Assignment] = Field(min_length=1)
    message: str = Field(pattern=r"\S", description="Why.")
    as_node: str | None = None
