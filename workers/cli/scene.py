"""What a chat shows, as it follows from the events.

What is final is printed once. The running Step's text stays in a live part above the prompt until
it is final too, so that a `reset` can take it back.
"""

import json
from collections.abc import Callable

from rich.console import RenderableType

from turnkeeper.core.notices import RECOVERED
from turnkeeper.core.states import State
from turnkeeper.core.text import one_line
from turnkeeper.core.views import Event, MessageView
from turnkeeper.workers.cli.link import ENDINGS
from turnkeeper.workers.cli.paint import markdown, markdown_tail, plain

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

    def follow(self, event: Event) -> None:
        id, text, extra = event.message or "", event.text or "", event.model_extra or {}
        match event.type:
            case "received":
                self._queued[id] = text
            case "started":
                if not self._quote(id):
                    self._print(plain("Going on with an earlier message.", NOTE))
                self._running, self._text, self._progress = id, "", ""
            case "delta":
                self._text, self._progress = self._text + text, ""
            case "reasoning":
                self._progress = "Thinking…"
            case "reset":
                self._text = ""
            case "progress":
                self._progress = one_line(text)
            case "step":
                said, self._text, self._progress = self._text, "", ""
                if said.strip():
                    self._print(markdown(said))
            case "tool_call":
                arguments = json.dumps(extra.get("arguments"), ensure_ascii=False)
                self._print(plain(one_line(f"→ {extra.get('tool')} {arguments}", 200), NOTE))
            case "tool_result":
                self._print(plain(f"{'←' if extra.get('ok') else '✗'} {one_line(text, 200)}", NOTE))
            case "approval":
                self._progress = "Waiting for /approve or /deny…"
                self._print(plain(text, NOTICE))
            case "decision":
                self._progress = ""
            case ending if ending in ENDINGS:
                if extra.get("adopted"):
                    self._print(plain(f"{RECOVERED}:", NOTE))
                self._end(id, State(ending), text)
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
