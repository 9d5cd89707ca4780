"""Every type of event, for the OpenAPI file. Tests hold the journal and the manual to it."""

from datetime import datetime
from typing import Annotated, Any, Literal, Union

from pydantic import BaseModel, Field, TypeAdapter

from turnkeeper.core.gate import Rejection
from turnkeeper.core.inputs import Verb
from turnkeeper.core.states import Reason


class _Event(BaseModel):
    id: int = Field(description="Grows within a conversation, and may skip numbers.")
    message: str | None = Field(description="The id of the message that it is about.")
    text: str | None


class ReceivedEvent(_Event):
    """A message was stored."""

    type: Literal["received"]
    text: str = Field(description="The message.")
    sender: str | None
    queued: bool = Field(description="Whether it waits its turn.")


class StartedEvent(_Event):
    """A Turn began."""

    type: Literal["started"]
    turn: int = Field(description="Counts the message's Turns from 1.")


class DeltaEvent(_Event):
    """More of the current Step's text."""

    type: Literal["delta"]
    text: str


class ReasoningEvent(_Event):
    """More of the current Step's reasoning. It is no part of the answer."""

    type: Literal["reasoning"]
    text: str


class ResetEvent(_Event):
    """The current Step's text and reasoning are void, so drop them."""

    type: Literal["reset"]


class StepEvent(_Event):
    """The Step ended with calls. Its text stands, and the next starts empty."""

    type: Literal["step"]
    model: str | None = Field(default=None, description="The model that served it.")


class ProgressEvent(_Event):
    """What the agent is doing, or that a Step is retried. `text` is a short label."""

    type: Literal["progress"]


class ToolCallEvent(_Event):
    """The agent calls a tool."""

    type: Literal["tool_call"]
    call: str
    tool: str
    arguments: Any


class ToolResultEvent(_Event):
    """The call ended."""

    type: Literal["tool_result"]
    text: str = Field(description="The result, cut at 2,000 characters.")
    call: str
    ok: bool


class ApprovalEvent(_Event):
    """A call waits for a person. If it is a tool's, this directly follows its `tool_call`."""

    type: Literal["approval"]
    text: str = Field(description="The question.")
    approval: str
    tool: str
    arguments: Any


class DecisionEvent(_Event):
    """An approval was decided or ran out."""

    type: Literal["decision"]
    approval: str
    allow: bool
    expired: bool = False


class PromotionEvent(_Event):
    """The agent's update of itself was published or refused."""

    type: Literal["promotion"]
    text: str
    snapshot: str
    promoted: bool


class AnsweredEvent(_Event):
    """The message is answered."""

    type: Literal["answered"]
    text: str = Field(description="The whole answer.")
    adopted: bool = Field(description="If so, no deltas came before it.")
    model: str | None = Field(default=None, description="The model that wrote it.")


class WaitingEvent(_Event):
    """The message waits, and the gate is open."""

    type: Literal["waiting"]
    text: str
    code: str
    reason: Reason
    retry_at: datetime | None = Field(description="Null once the automatic attempts are spent.")


class StoppedEvent(_Event):
    """A command or an interrupt ended the message. `text` is the partial text, if any."""

    type: Literal["stopped"]


class FailedEvent(_Event):
    """The message failed."""

    type: Literal["failed"]
    text: str
    code: str


class RejectedEvent(_Event):
    """The message was not admitted."""

    type: Literal["rejected"]
    text: str
    code: Rejection


class ExpiredEvent(_Event):
    """The message was queued for too long."""

    type: Literal["expired"]
    text: str
    code: str


class CommandEvent(_Event):
    """A command ran."""

    type: Literal["command"]
    message: None
    text: str = Field(description="What it did.")
    command: Verb
    session: int = Field(description="The Session that is open after it.")


class DeletedEvent(_Event):
    """Messages were deleted. Drop what you hold, and read the transcript again."""

    type: Literal["deleted"]
    message: None
    session: int = Field(description="The Session that is open after it.")


def event_schemas() -> dict[str, Any]:
    """`Event`, and the components that it refers to."""
    types: Any = Union[tuple(_Event.__subclasses__())]  # noqa: UP007
    union: Any = Annotated[types, Field(discriminator="type")]
    schema = TypeAdapter(union).json_schema(ref_template="#/components/schemas/{model}")
    return {**schema.pop("$defs"), "Event": schema}
