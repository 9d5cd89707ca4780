"""Reads server-sent events. Both model protocols put all that matters in an event's data."""


class EventReader:
    """Takes a stream in pieces that may end anywhere, also inside a character."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytearray] = []
        self._after_return = False

    def feed(self, piece: bytes) -> list[str]:
        """The data of each event that `piece` completes."""
        if self._after_return:  # a CR LF that came in halves is one break
            piece = piece.removeprefix(b"\n")
        self._after_return = piece.endswith(b"\r")
        events = []
        for part in piece.splitlines(keepends=True):
            self._line += part
            if not part.endswith((b"\n", b"\r")):
                break
            line, self._line = self._line.rstrip(b"\r\n"), bytearray()
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data).decode(errors="replace"))
                self._data = []
        return events
