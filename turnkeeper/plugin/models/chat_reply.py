"""Reads a Chat Completions stream. Each provider has its own place in it for reasoning."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from turnkeeper.plugin import Request, Turn, Usage
from turnkeeper.plugin.models.identity import ModelId
from turnkeeper.plugin.models.refusals import Refusal
from turnkeeper.plugin.models.reply import Json, ModelReply, PartialCall

_CALL_EXTRAS = ("extra_content", "provider_specific_fields")
_TAGS = {"<think>": "</think>", "<thought>": "</thought>"}
_LONGEST_BLANK_START = 1_000


class ChatReply(ModelReply):
    def __init__(self, turn: Turn, request: Request, model: ModelId) -> None:
        super().__init__(turn, request, model)
        self._by_index: dict[int | None, PartialCall] = {}
        self._call_extras: dict[int, Json] = {}
        self._braces: dict[int, _Braces] = defaultdict(_Braces)
        self._fields: Json = {}
        """What goes back in the assistant's message, under the names by which it came."""
        self._thinking: Json = {}
        self._thinking_text: list[str] = []
        self._tags = _ThinkTags(self.write, self.think)
        self._refuses = False
        self._announced = False
        """Whether the latest piece named a tool again, after a call of it that was whole."""

    def take(self, event: Json) -> None:
        if usage := event.get("usage"):
            self.reported = _usage(usage)
        for choice in event.get("choices") or ():
            if choice.get("index"):  # Only one answer is wanted.
                continue
            delta = choice.get("delta") or {}
            if "delta" not in choice and not self.has_begun:  # later, it repeats what has come
                delta = choice.get("message") or {}
            content = delta.get("content")
            if len(delta) > 1 or content is None:  # most chunks have text alone
                self._take_rest(delta)
            if isinstance(content, list):
                self._take_parts(content)
            elif content:
                self._tags.feed(content)
            if reason := choice.get("finish_reason"):
                if choice.get("error"):
                    raise Refusal(200, json.dumps({"error": choice["error"]}), {})
                self.stop = self.stop if reason == "null" else str(reason)

    def finish(self) -> None:
        self._tags.flush(finished=self.stop == "stop" and not self.calls)
        self.stop = "refusal" if self._refuses else self.stop

    def reasoning(self) -> Json | None:
        """Even with none, a reply with calls is marked as this model's own, for their ids."""
        fields = _joined(self._fields)
        if "reasoning_details" in fields:  # it holds the same text, with its signature
            fields.pop("reasoning", None)
            fields["reasoning_details"] = list(map(_joined, fields["reasoning_details"]))
        thinking = {"thinking": [{"type": "text", "text": "".join(self._thinking_text)}]}
        extras = [self._call_extras.get(id(call), {}) for call in self.calls]
        kept = {
            "fields": fields,
            "thinking": self._thinking and self._thinking | thinking,
            "tagged": "".join(self._tags.thought),
            "calls": extras if any(extras) else None,
        }
        data = {name: value for name, value in kept.items() if value}
        return data if data or self.calls else None

    def _take_rest(self, delta: Json) -> None:
        shown = ""
        for name in "reasoning_content", "reasoning":
            if (text := delta.get(name)) and isinstance(text, str):
                _grow(self._fields, name, text)
                shown = text
        details = delta.get("reasoning_details") or []
        for detail in details if isinstance(details, list) else [details]:
            _join_detail(self._fields.setdefault("reasoning_details", []), detail)
            shown = shown or detail.get("text") or detail.get("summary") or ""
        self.think(shown)
        if extra := delta.get("extra_content"):
            self._fields["extra_content"] = extra
        self._refuses |= bool(delta.get("refusal"))
        for piece in delta.get("tool_calls") or ():
            self._take_call(piece)
        if function := delta.get("function_call"):
            self._take_call({"function": function})

    def _take_parts(self, parts: list[Json | str]) -> None:
        """Mistral's form."""
        for part in map(_typed, parts):
            if part.get("type") == "thinking":
                text = "".join(_typed(each).get("text", "") for each in part.get("thinking") or ())
                self.think(text)
                self._thinking_text.append(text)
                self._thinking |= part
            else:
                self._tags.feed(part.get("text") or "")

    def _take_call(self, piece: Json) -> None:
        index, call_id = piece.get("index"), str(piece.get("id") or "")
        function = piece.get("function") or {}
        name, arguments = str(function.get("name") or ""), function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = self._continued(index, call_id, name) or self.begin_call()
        if (name or arguments[:1] == "{") and self._braces[id(call)].is_whole:
            if not arguments:
                self._announced = True
            elif call_id and call_id == call.id and _same(arguments, call.arguments):
                self._start_over(call)  # some servers end by sending the whole call again
            elif name or self._announced:
                call, self._announced = self.begin_call(name=call.name), False
            elif call.arguments == "{}":
                self._start_over(call)  # a placeholder, before the real ones
        self._by_index[index] = call
        call.id = call.id or call_id
        call.name += name if name != call.name else ""
        call.extend(arguments)
        self._braces[id(call)].feed(arguments)
        if extras := {key: piece[key] for key in _CALL_EXTRAS if piece.get(key)}:
            self._call_extras[id(call)] = extras

    def _start_over(self, call: PartialCall) -> None:
        call.arguments, self._braces[id(call)] = "", _Braces()

    def _continued(self, index: int | None, call_id: str, name: str) -> PartialCall | None:
        """Servers give all their calls one index or none, one id or none, or a name each time."""
        call = self._by_index.get(index)
        if call_id and (index is None or not (name or call)):
            call = next((each for each in reversed(self.calls) if each.id == call_id), call)
        if not name:
            return call or (self._by_index.get(None) if not call_id else None)
        if call is None or (call.name and call_id and call.id and call_id != call.id):
            return None
        is_rest_of_name = any(tool.name == call.name + name for tool in self._request.tools)
        return call if call.name in ("", name) or (is_rest_of_name and not call.arguments) else None


def _same(arguments: str, others: str) -> bool:
    one, other = PartialCall(), PartialCall()
    one.arguments, other.arguments = arguments, others
    return one.parsed() == other.parsed()


def _typed(part: Json | str) -> Json:
    return {"type": "text", "text": part} if isinstance(part, str) else part


class _Braces:
    """Tells when a JSON object is whole. Parsing it anew at each piece would be quadratic."""

    def __init__(self) -> None:
        self._objects = self._depth = 0
        self._quoted = False
        self._held = ""

    @property
    def is_whole(self) -> bool:
        return self._objects == 1 and self._depth == 0

    def feed(self, text: str) -> None:
        text, self._held = self._held + text, ""
        for mark in re.findall(r'(?s)\\.?|["{}]', text):
            if mark == "\\":  # what it escapes is in the next piece
                self._held = mark
            elif mark == '"':
                self._quoted = not self._quoted
            elif mark in "{}" and not self._quoted:
                self._depth += 1 if mark == "{" else -1
                self._objects += self._depth == 0


class _Growing(list[str]):
    """A text in pieces. Joining them as they come would copy it again for each."""


def _grow(holder: Json, key: str, text: str) -> None:
    if not isinstance(holder.get(key), _Growing):
        holder[key] = _Growing([str(holder.get(key) or "")])
    holder[key].append(str(text))


def _joined(holder: Json) -> Json:
    return {key: "".join(it) if isinstance(it, _Growing) else it for key, it in holder.items()}


def _join_detail(details: list[Json], piece: Json) -> None:
    """OpenRouter streams each block in pieces, and wants it back whole."""
    last = details[-1] if details else {}
    is_same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    is_next = last.get("signature") and piece.get("text")
    if not (last and is_same) or is_next or "data" in piece:
        details.append(dict(piece))
        return
    for key, value in piece.items():
        if value and key in ("text", "summary"):
            _grow(last, key, value)
        elif value:
            last[key] = value


def _usage(usage: Json) -> Usage:
    def count(*path: str) -> int:
        value: Any = usage
        for key in path:
            value = (value or {}).get(key)
        return max(int(value or 0), 0)

    read, written = count("prompt_tokens"), count("completion_tokens")
    # Gemini and xAI leave reasoning out of the completion's count, and have it in the total.
    uncounted = max(count("total_tokens") - read - written, 0)
    cached = (
        count("prompt_tokens_details", "cached_tokens")
        or count("prompt_cache_hit_tokens")
        or count("cached_tokens")
    )
    reasoning = count("completion_tokens_details", "reasoning_tokens") or uncounted
    read += cached if cached > read else 0  # some proxies count only what was not cached
    return Usage(read, written + uncounted, cached, reasoning)


class _ThinkTags:
    """Parts the reasoning that some servers leave at the start of the text, between tags."""

    def __init__(self, write: Callable[[str], None], think: Callable[[str], None]) -> None:
        self.feed: Callable[[str], None] = self._at_start
        self.thought: list[str] = []
        self._write, self._think = write, think
        self._held = ""
        self._closing = ""

    def flush(self, *, finished: bool = False) -> None:
        held, self._held = self._held, ""
        if finished and self.feed == self._inside:  # never closed, so it was an answer about a tag
            held = self._closing.replace("/", "") + "".join(self.thought) + held
            self.thought, self._closing = [], ""
        (self._add_thought if self._closing else self._write)(held)

    def _at_start(self, text: str) -> None:
        self._held += text
        start = self._held.lstrip()
        if opening := next((tag for tag in _TAGS if start.startswith(tag)), None):
            self._held, self._closing, self.feed = "", _TAGS[opening], self._inside
            self.feed(start.removeprefix(opening))
        elif len(self._held) > _LONGEST_BLANK_START or not any(t.startswith(start) for t in _TAGS):
            self.feed = self._write
            self.flush()

    def _inside(self, text: str) -> None:
        thought, closed, rest = (self._held + text).partition(self._closing)
        # The closing tag may be cut across chunks.
        cut = thought.rfind("<")
        if closed or cut < 0 or not self._closing.startswith(thought[cut:]):
            cut = len(thought)
        self._add_thought(thought[:cut])
        self._held = thought[cut:]
        if closed:
            self.feed = self._after
            self.feed(rest)

    def _after(self, text: str) -> None:
        if text := text.lstrip():
            self.feed = self._write
            self.feed(text)

    def _add_thought(self, text: str) -> None:
        self.thought.append(text)
        self._think(text)
