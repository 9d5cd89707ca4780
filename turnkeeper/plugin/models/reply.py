"""A model's reply, as it is put together from a stream."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from turnkeeper.plugin import Completion, StepError, ToolCall, Unavailable, Usage

Json = dict[str, Any]


@dataclass
class PartialCall:
    id: str = ""
    name: str = ""
    arguments: str = ""

    def parsed(self) -> ToolCall:
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(self.arguments.strip() or "{}"), dict):
                json.dumps(value, allow_nan=False)  # Python reads NaN, which JSON lacks.
                return ToolCall(self.name, value, self.id)
        return ToolCall(self.name, self.arguments, self.id)


class Reply(ABC):
    """Puts a completion together from the events of a stream."""

    def __init__(self, show: Callable[[str], None] | None) -> None:
        self.calls: list[PartialCall] = []
        self.usage = Usage()
        self.stop: str | None = None
        """Why the model stopped, in OpenAI's words, once it has. Empty if it gave no reason."""
        self._show = show
        self._pieces: list[str] = []
        self._held = ""

    @abstractmethod
    def take(self, event: Json) -> None:
        """Take in one event."""

    def write(self, text: str, *, last: bool = False) -> None:
        text, self._held = self._held + text, ""
        if not last and "\ud800" <= text[-1:] <= "\udbff":  # The first half of an emoji.
            text, self._held = text[:-1], text[-1]
        if not text.isascii():
            text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
        if text:
            self._pieces.append(text)
            if self._show:
                self._show(text)

    def completion(self) -> Completion:
        self.write("", last=True)
        text, calls = "".join(self._pieces), [call.parsed() for call in self.calls]
        half = calls and (isinstance(calls[-1].arguments, str) or not self.calls[-1].arguments)
        if self.stop in (None, "error") or (half and self.calls[-1].arguments and not self.stop):
            raise Unavailable("The model's reply was cut short.")
        if self.stop == "content_filter" and (calls or not text.strip()):
            raise StepError("The provider declined to answer this message.", code="refused")
        if self.stop == "length":
            calls = calls[:-1] if half else calls
            if not calls and (half or not text.strip()):
                raise StepError(
                    "The model ran out of output tokens before it could answer. Raise max_tokens.",
                    code="output_limit",
                )
        return Completion(text=text, calls=tuple(calls))
