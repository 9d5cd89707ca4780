"""Reads server-sent events. Both model protocols put all that matters in an event's data."""

from turnkeeper.core.sizes import excess

MAX_EVENT_MIB = 32
MAX_STREAM_MIB = 128
"""Bounds what no other limit counts, such as signatures. A token takes some 300 bytes to send."""


class EventReader:
    """Takes a stream in pieces that may end anywhere, also inside a character."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytearray] = []
        self._after_return = False
        self._event_size = self._stream_size = 0

    def feed(self, piece: bytes) -> list[str]:
        """The data of each event that `piece` completes."""
        self._stream_size += len(piece)
        if self._stream_size > MAX_STREAM_MIB << 20:
            raise excess(f"The model's stream went over the limit of {MAX_STREAM_MIB} MiB.")
        if self._after_return:  # a CR LF that came in halves is one break
            piece = piece.removeprefix(b"\n")
        self._after_return = piece.endswith(b"\r")
        events = []
        for part in piece.splitlines(keepends=True):
            self._event_size += len(part)
            if self._event_size > MAX_EVENT_MIB << 20:
                raise excess(f"One event of the model went over the limit of {MAX_EVENT_MIB} MiB.")
            self._line += part
            if not part.endswith((b"\n", b"\r")):
                break
            line, self._line = self._line.rstrip(b"\r\n"), bytearray()
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data).decode(errors="replace"))
                self._data = []
            if not self._data:
                self._event_size = 0
        return events
