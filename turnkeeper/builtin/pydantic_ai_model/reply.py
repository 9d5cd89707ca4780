"""Fills a `ModelReply` from Pydantic AI's stream."""

import json
import mimetypes
from typing import Any

from pydantic_ai import (
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    ToolCallPart,
    ToolCallPartDelta,
)
from pydantic_ai.models import StreamedResponse

from turnkeeper.plugin import Attachment
from turnkeeper.plugin.models import Json, ModelReply, pydantic_ai_usage

from .messages import Prompt


class DirectReply(ModelReply):
    _kept: Json | None = None

    async def read(self, stream: StreamedResponse, prompt: Prompt) -> None:
        try:
            async for event in stream:
                self._turn.alive()
                match event:
                    case PartStartEvent(part=TextPart(content=text)):
                        self.write(text)
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                        self.write(text)
                    case PartStartEvent(part=ThinkingPart(content=text)):
                        self.think(text)
                    case PartDeltaEvent(delta=ThinkingPartDelta(content_delta=str(text))):
                        self.think(text)
                    case PartStartEvent(part=ToolCallPart()):
                        self.begin_call()
                    case PartDeltaEvent(delta=ToolCallPartDelta(args_delta=str(text))) if (
                        self.calls
                    ):
                        self.calls[-1].extend(text)  # only to cut off arguments without end
        finally:
            self.reported = pydantic_ai_usage(stream.usage)
        self._take_whole(response := stream.get())
        self._kept = prompt.to_keep(response)

    def reasoning(self) -> Any:
        return self._kept

    def _take_whole(self, response: ModelResponse) -> None:
        while self.calls:  # Pydantic AI has put their pieces together
            self.calls.pop().arguments = ""
        for part in response.tool_calls:
            call = self.begin_call(part.tool_call_id, part.tool_name)
            call.arguments = (
                json.dumps(part.args) if isinstance(part.args, dict) else part.args or ""
            )
        for number, file in enumerate(response.files, 1):
            name = f"file-{number}{mimetypes.guess_extension(file.media_type) or ''}"
            self.files.append(Attachment(name, file.media_type, file.data))
        # The provider's own word says more where Pydantic AI has none, or one for two things.
        word = (response.provider_details or {}).get("finish_reason")
        vague = response.finish_reason in (None, "error") or word == "model_context_window_exceeded"
        self.stop = str(word) if word and vague else response.finish_reason
