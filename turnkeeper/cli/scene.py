"""What a chat shows, as it follows from the events.

What is final is printed once. The running Step's text stays in a live part above the prompt until
it is final too, so that a `reset` can take it back.
"""

import json
from collections.abc import Callable

from rich.console import RenderableType

from turnkeeper.cli.conversation import ENDINGS
from turnkeeper.cli.paint import markdown, markdown_tail, plain
from turnkeeper.core import events
from turnkeeper.core.events import LoggedEvent
from turnkeeper.core.notices import RECOVERED
from turnkeeper.core.states import State
from turnkeeper.core.text import one_line
from turnkeeper.core.views import MessageView

NOTE, NOTICE, PERSON = "dim", "yellow", "bold cyan"
_QUEUED_SHOWN = 3


class Scene:
    def __init__(self, print: Callable[[RenderableType], None]) -> None:
        self._print = print
        self._queued: dict[str, str] = {}
        self._running: str | None = None
        self._text = ""
        self._progress = ""

    @property
    def busy(self) -> bool:
        return bool(self._running or self._queued)

    def live(self, room: int) -> list[RenderableType]:
        """The part that still changes. `room` is how many characters fit on the screen."""
        parts: list[RenderableType] = [markdown_tail(self._text, room)] if self._text else []
        if self._running:
            parts.append(plain(f"{self._progress or 'Answering…'} (Ctrl-C stops)", NOTE))
        queued = list(self._queued.values())
        parts += [plain(f"Queued: {one_line(text, 60)}", NOTE) for text in queued[:_QUEUED_SHOWN]]
        if queued[_QUEUED_SHOWN:]:
            parts.append(plain(f"and {len(queued) - _QUEUED_SHOWN} more", NOTE))
        return parts

    def recall(self, message: MessageView) -> None:
        """Show a message from before. The events will replay one that is running."""
        self._queued[message.id] = message.text
        if message.state in ENDINGS:
            texts = {State.ANSWERED: message.answer, State.STOPPED: message.partial}
            text = texts.get(message.state, message.notice and message.notice.message)
            self._end(message.id, message.state, text or "")

    def follow(self, event: LoggedEvent) -> None:
        id, text = event.message or "", event.text or ""
        match event:
            case events.ReceivedEvent():
                self._queued[id] = text
            case events.StartedEvent():
                if not self._quote(id):
                    self._print(plain("Going on with an earlier message.", NOTE))
                self._running, self._text, self._progress = id, "", ""
            case events.DeltaEvent():
                self._text, self._progress = self._text + text, ""
            case events.ReasoningEvent():
                self._progress = "Thinking…"
            case events.ResetEvent():
                self._text = ""
            case events.ProgressEvent():
                self._progress = one_line(text)
            case events.StepEvent():
                said, self._text, self._progress = self._text, "", ""
                if said.strip():
                    self._print(markdown(said))
            case events.ToolCallEvent():
                arguments = json.dumps(event.arguments, ensure_ascii=False)
                self._print(plain(one_line(f"→ {event.tool} {arguments}", 200), NOTE))
            case events.ToolResultEvent():
                self._print(plain(f"{'←' if event.ok else '✗'} {one_line(text, 200)}", NOTE))
            case events.ApprovalEvent():
                self._progress = "Waiting for /approve or /deny…"
                self._print(plain(text, NOTICE))
            case events.DecisionEvent():
                self._progress = ""
            case _ if event.type in ENDINGS:
                if isinstance(event, events.AnsweredEvent) and event.adopted:
                    self._print(plain(f"{RECOVERED}:", NOTE))
                self._end(id, State(event.type), text)
            case _ if text:
                self._print(plain(f"{text}\n", NOTE))

    def _quote(self, id: str) -> bool:
        """Print a message when its turn comes, so that each answer stands below its question."""
        if (text := self._queued.pop(id, None)) is not None:
            self._print(plain(f"> {text}", PERSON))
        return text is not None

    def _end(self, id: str, state: State, text: str) -> None:
        self._quote(id)
        if id == self._running:
            self._running, self._text = None, ""
        if state not in (State.ANSWERED, State.STOPPED):
            self._print(plain(text, NOTICE))
        elif text:
            self._print(markdown(text))
        self._print(plain("[stopped]" if state is State.STOPPED else "", NOTE))
