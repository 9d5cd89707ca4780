"""What a Step gives back: an answer, or the effects that it wants performed."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from turnkeeper.core.transcript import Attachment, Reasoning, ToolCall


@dataclass(frozen=True)
class Answer:
    """The final text of a Turn. `reasoning` is for the model's later prompts alone."""

    text: str
    _: KW_ONLY
    attachments: Sequence[Attachment] = ()
    reasoning: Reasoning | None = None


@dataclass(frozen=True)
class Ask:
    """A yes-or-no question for the person: may `action` go ahead, with these `details`?"""

    action: str
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Child:
    """A child Turn. It starts with an empty transcript, and its answer is the result."""

    text: str


@dataclass(frozen=True)
class Effects:
    """Work to perform durably, in parallel, before the next Step.

    The next Step finds one result for each in `turn.results`, and `state`, which must be JSON, in
    `turn.state`. `text` is what the agent said along with its request.
    """

    wanted: Sequence[ToolCall | Ask | Child] = ()
    _: KW_ONLY
    text: str = ""
    state: Any = None
    attachments: Sequence[Attachment] = ()
    reasoning: Reasoning | None = None


@dataclass(frozen=True)
class Result:
    """How one effect ended. An `Ask` is `ok` only if the person allowed it."""

    text: str
    ok: bool = True
    _: KW_ONLY
    attachments: tuple[Attachment, ...] = ()
