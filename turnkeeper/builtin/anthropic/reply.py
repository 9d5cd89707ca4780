"""Reads a stream of the Messages API."""

from collections import defaultdict
from collections.abc import Callable

from turnkeeper.plugin import Request, Turn, Usage
from turnkeeper.plugin.models import Json, ModelId, ModelReply, PartialCall

_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class MessagesReply(ModelReply):
    """`prompt` gives a digest of the prompt that this reply answers."""

    def __init__(
        self, turn: Turn, request: Request, model: ModelId, prompt: Callable[[], str]
    ) -> None:
        super().__init__(turn, request, model)
        self._prompt = prompt
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._calls: dict[int, PartialCall] = {}
        self._counts: dict[str, int] = {}

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._count(event["message"].get("usage") or {})
            case "message_delta":
                self._count(event.get("usage") or {})
                self.stop = event["delta"].get("stop_reason") or self.stop
            case "message_stop":
                self.stop = self.stop or ""

    def reasoning(self) -> Json | None:
        if not any("thinking" in block["type"] for block in self._blocks.values()):
            return None
        for (index, field), pieces in self._pieces.items():
            self._blocks[index][field] = "".join(pieces)
        return {"prompt": self._prompt(), "blocks": list(self._blocks.values())}

    def _start(self, index: int, block: Json) -> None:
        match block["type"]:
            case "tool_use":
                self._blocks[index] = {"type": "tool_use"}
                self._calls[index] = self.begin_call(block.get("id") or "", block.get("name") or "")
            case "text" | "thinking" | "redacted_thinking":
                self._blocks[index] = block
                self._extend(index, block)

    def _extend(self, index: int, delta: Json) -> None:
        if text := delta.get("text"):
            self.write(text)
            self._pieces[index, "text"].append(text)
        elif text := delta.get("thinking"):
            self.think(text)
            self._pieces[index, "thinking"].append(text)
        elif index in self._calls:
            self._calls[index].extend(delta.get("partial_json") or "")
        if signature := delta.get("signature"):
            self._pieces[index, "signature"].append(signature)

    def _count(self, usage: Json) -> None:
        # Each count is a running total, and a later event may leave one out.
        usage = usage | (usage.get("output_tokens_details") or {})
        self._counts |= {name: count for name, count in usage.items() if isinstance(count, int)}
        count = defaultdict(int, self._counts)
        self.reported = Usage(
            sum(count[name] for name in _INPUT_COUNTS),
            count["output_tokens"],
            count["cache_read_input_tokens"],
            count["thinking_tokens"],
        )
