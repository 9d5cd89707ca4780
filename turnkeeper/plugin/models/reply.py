"""A model's reply, as it is put together from a stream, and what each way of ending means."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from turnkeeper.core import sizes
from turnkeeper.core.text import clean, one_line
from turnkeeper.plugin import (
    HISTORY,
    Attachment,
    Completion,
    ContextOverflow,
    ModelCall,
    Request,
    StepError,
    ToolCall,
    Turn,
    Unavailable,
    Usage,
)
from turnkeeper.plugin.models.identity import ModelId
from turnkeeper.plugin.models.tokens import estimate_prompt, estimate_text, window_shown_by

Json = dict[str, Any]

# Why a stream ends, in the words of any API. A reason that is not here counts as a cut.
_FINISHED = {
    *("", "stop", "end", "end_turn", "stop_sequence", "eos", "eos_token"),
    *("normal", "finished", "complete", "completed"),
}
_CALLED = {"tool_calls", "tool_call", "tool_use", "function_call"}
_OUT_OF_TOKENS = {"length", "max_tokens", "max_output_tokens"}
_CONTEXT_FULL = {"model_context_window_exceeded", "model_length"}
_REFUSED = {
    *("content_filter", "content_filtered", "refusal", "sensitive", "guardrail_intervened"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
}
_LAST_CUT = "models.last_cut"


@dataclass
class PartialCall:
    id: str = ""
    name: str = ""
    rejection: str = ""
    _tally: sizes.Tally = field(default_factory=sizes.calls_tally, repr=False)
    _pieces: list[str] = field(default_factory=list, repr=False)

    @property
    def arguments(self) -> str:
        return "".join(self._pieces)

    @arguments.setter
    def arguments(self, whole: str) -> None:
        self._tally.count -= sum(map(len, self._pieces))
        self._pieces = []
        self.extend(whole)

    def extend(self, piece: str) -> None:
        """Add to the arguments. `+=` would copy all that came before, each time."""
        if piece:
            self._tally.add(piece)
            self._pieces.append(piece)

    def parsed(self) -> ToolCall:
        with suppress(ValueError, RecursionError):
            value = json.loads(self.arguments.strip() or "null")
            value = json.loads(value) if isinstance(value, str) else value  # encoded twice
            if isinstance(value, dict | None):
                json.dumps(value, allow_nan=False)  # Python reads NaN, which JSON lacks.
                return ToolCall(self.name, value or {}, self.id, rejection=self.rejection)
        return ToolCall(self.name, self.arguments, self.id, rejection=self.rejection)


class _Pieces(list[str]):
    """Text that is shown as it comes, but never half a character."""

    def __init__(self, show: Callable[[str], None] | None, tally: sizes.Tally) -> None:
        self._show, self._tally = show, tally
        self._held = ""

    def add(self, text: str, *, last: bool = False) -> None:
        self._tally.add(text)
        text, self._held = self._held + text, ""
        if not text.isascii():
            if not last and "\ud800" <= text[-1] <= "\udbff":  # The first half of an emoji.
                text, self._held = text[:-1], text[-1]
            text = clean(text)
        if text:
            self.append(text)
            if self._show:
                self._show(text)

    def whole(self) -> str:
        self.add("", last=True)
        return "".join(self)


class ModelReply:
    """Puts a completion together. Fill it inside `calling()`, and then ask for `completion()`."""

    def __init__(self, turn: Turn, request: Request, model: ModelId) -> None:
        self.calls: list[PartialCall] = []
        self.files: list[Attachment] = []
        self.reported = Usage()
        """The provider's own count. Cached and reasoning tokens are within its totals."""
        self.stop: str | None = None
        """Why the model stopped, in its API's words, once it has. Empty if it gave no reason."""
        self._turn, self._request, self._model = turn, request, model
        self._text = _Pieces(turn.stream if request.stream else None, sizes.text_tally())
        self._thought = _Pieces(turn.think if request.stream else None, sizes.reasoning_tally())
        self._arguments = sizes.calls_tally()
        self._failed = False
        self._call = ModelCall(
            key=model.quota_key, model=model.name, usage=self.usage, patient=request.patient
        )

    def take(self, event: Json) -> None:
        """Take in one server-sent event. An `HttpModel` calls this."""
        raise NotImplementedError

    def finish(self) -> None:
        """The stream is over: write whatever was held back."""

    def reasoning(self) -> Any:
        """The JSON that the model will want back with this reply, or None."""

    def write(self, text: str) -> None:
        if text:
            self._call.accepted.set()
            self._text.add(text)

    def think(self, text: str) -> None:
        if text:
            self._call.accepted.set()
            self._thought.add(text)

    def begin_call(self, id: str = "", name: str = "") -> PartialCall:
        self._call.accepted.set()
        sizes.check_call_count(len(self.calls) + 1)
        self.calls.append(call := PartialCall(id, name, _tally=self._arguments))
        return call

    @property
    def has_begun(self) -> bool:
        """Whether the model has given any output."""
        return self._call.accepted.is_set()

    @asynccontextmanager
    async def calling(self) -> AsyncIterator[None]:
        """Stands around the call, as `Turn.calling` does. Raise classified errors inside it."""
        async with self._turn.calling(self._call):
            try:
                yield
            except Exception:
                self._failed = True
                raise

    def usage(self) -> Usage:
        """The provider's count, or an estimate while that has not come."""
        counted = self.stop is not None and self.reported != Usage()
        if counted or (self._failed and not self.has_begun):
            return self.reported
        thought = estimate_text(self._thought)
        written = estimate_text([*self._text, *(call.arguments for call in self.calls)])
        return replace(
            self.reported,
            input_tokens=self.reported.input_tokens or estimate_prompt(self._request),
            output_tokens=thought + written,
            reasoning_tokens=thought,
            estimated=True,
        )

    async def completion(self) -> Completion:
        """The reply, unless the way in which it ended makes it none."""
        if self.stop is None:
            raise Unavailable("The model's reply was cut short.")
        self.finish()
        self._thought.whole()
        text, calls = self._text.whole(), [call.parsed() for call in self.calls]
        last = self.calls[-1].arguments if calls and not calls[-1].rejection else None
        half = last is not None and (isinstance(calls[-1].arguments, str) or not last)
        stop = self.stop.lower()
        self._check_nothing_was_dropped()
        if stop in _REFUSED:
            raise StepError("The provider declined to answer this message.", code="refused")
        if stop in _CONTEXT_FULL:
            raise ContextOverflow("The model's context filled up while it answered.")
        if half and last and not stop:
            raise Unavailable("The model's reply was cut short.")
        if stop not in _FINISHED | _CALLED:
            calls = calls[:-1] if half else calls
            usable = bool(calls or (text.strip() and not half))
            if stop not in _OUT_OF_TOKENS:
                await self._note_odd_ending(one_line(self.stop, 80), usable)
            elif not usable:
                raise StepError(
                    "The model ran out of output tokens before it could answer. Raise max_tokens.",
                    code="output_limit",
                )
        data = self.reasoning()
        return Completion(
            text=self._text.whole(),
            calls=tuple(calls),
            attachments=tuple(self.files),
            reasoning=None if data is None else self._model.reasoning(data),
        )

    def _check_nothing_was_dropped(self) -> None:
        """Only an agent that can shorten its history gains by being told."""
        window = window_shown_by(self._request, self.reported.input_tokens, self._model)
        if window and self._turn.get(HISTORY):
            raise ContextOverflow("The server dropped the start of the prompt.", window=window)

    async def _note_odd_ending(self, reason: str, usable: bool) -> None:
        """Once, it is a cut. Twice, it may be how this server says that it has finished."""
        step = max((entry.position for entry in self._request.entries), default=0)
        cut = [self._turn.id, step, self._model.quota_key, reason]
        if not usable or await self._turn.recall(_LAST_CUT) != cut:
            await self._turn.remember(_LAST_CUT, cut)
            raise Unavailable(f"The model's reply was cut short: {reason}.")
        if not self.calls:
            self.write(f'\n\n[This may be incomplete. The provider ended it with "{reason}".]')
