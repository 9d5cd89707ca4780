"""What can be told of a text's tokens without its model's tokenizer."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from turnkeeper.plugin import Request
from turnkeeper.plugin.models.identity import ModelId

_SMALLEST_WINDOW = 256
_longest_read: dict[ModelId, int] = defaultdict(lambda: _SMALLEST_WINDOW)


def estimate_text(texts: Iterable[str]) -> int:
    return math.ceil(sum(len(text.encode(errors="replace")) for text in texts) / 4)


def estimate_prompt(request: Request) -> int:
    tools = [json.dumps([tool.name, tool.description, tool.schema]) for tool in request.tools]
    return estimate_text([*_texts(request), *tools])


def window_shown_by(request: Request, read: int, model: ModelId) -> int | None:
    """The model's context window, if it has `read` far fewer tokens than any tokenizer would.

    A server drops whole messages, so `read` may fall well short of a window that it once filled.
    """
    window = _longest_read[model] = max(_longest_read[model], read)
    # Most prompts are cleared by their length, which is far cheaper than counting letters.
    if not read or sum(len(t) / (6.5 if t.isascii() else 2.5) for t in _texts(request)) <= window:
        return None
    # Prose takes a token for four or five letters, and for under two Chinese characters. Spaces
    # and punctuation are left out, and so is a run of one letter, since it may be one token.
    letters = re.sub(r"[\W_]+|(.)\1{3,}", "", "".join(_texts(request)))
    narrow = re.sub("[\u3040-\ud7ff]+", "", letters)
    fewest = len(narrow) / 6.5 + (len(letters) - len(narrow)) / 2.5
    return window if fewest > window else None


def _texts(request: Request) -> Iterator[str]:
    yield request.system
    for entry in request.entries:
        yield entry.text
        yield from (str(call.arguments) for call in entry.calls)
        if entry.role != "assistant":
            yield from (
                f.data.decode(errors="replace") for f in entry.attachments if not f.is_image
            )
