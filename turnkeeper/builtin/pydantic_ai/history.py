"""The transcript as Pydantic AI's messages."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby

from pydantic_ai import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from turnkeeper.plugin import Attachment, Entry


def prompt_of(text: str, attachments: Sequence[Attachment]) -> str | list[UserContent]:
    """Plain text stays a string, which is what an agent expects of `ctx.prompt`."""
    if not attachments:
        return text
    return [*map(_content, attachments), *([text] if text.strip() else [])]


def messages_of(entries: Sequence[Entry]) -> Iterator[ModelMessage]:
    for number, (_, group) in enumerate(groupby(entries, lambda entry: entry.position)):
        entry, *results = group
        if entry.role == "user":
            yield ModelRequest([UserPromptPart(prompt_of(entry.text, entry.attachments))])
            continue
        # The model's own ids may repeat, since a call that waited for approval is there twice.
        calls = [
            ToolCallPart(call.name, call.arguments, f"call_{number}_{index}")
            for index, call in enumerate(entry.calls)
        ]
        yield ModelResponse([TextPart(entry.text), *calls] if entry.text.strip() else calls)
        if calls:
            yield ModelRequest(list(map(_return_part, calls, results)))


def _content(file: Attachment) -> UserContent:
    if file.is_image:
        return BinaryContent(file.data, media_type=file.media_type)
    # As text, which every model takes. Few take a document of type text/plain.
    name = json.dumps(file.name, ensure_ascii=False)
    return f"<file name={name}>\n{file.data.decode(errors='replace')}\n</file>"


def _return_part(call: ToolCallPart, result: Entry) -> ToolReturnPart:
    return ToolReturnPart(
        call.tool_name,
        result.text,
        call.tool_call_id,
        outcome="success" if result.ok else "failed",
    )
