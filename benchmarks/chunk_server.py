"""Streams as many chunks as a prompt says, in three APIs: python -m benchmarks.chunk_server PORT

A chunk has the fields that its maker sends, since parsing them is part of the cost.
"""

import json
import sys
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

GAP, WORD = 0.002, " word"
_ID = "0123456789abcdef" * 2


def _event(type: str, **fields: Any) -> str:
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n"


def _chat(count: int) -> Iterator[str]:
    def chunk(choices: list[Any], usage: Any = None) -> str:
        head = {"id": f"chatcmpl-{_ID}", "object": "chat.completion.chunk", "created": 1800000000}
        rest = {"model": "m", "system_fingerprint": "fp_0", "choices": choices, "usage": usage}
        return f"data: {json.dumps(head | rest)}\n\n"

    def choice(reason: str | None = None, **delta: str) -> str:
        return chunk([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}])

    yield choice(role="assistant", content="")
    yield from [choice(content=WORD)] * count
    usage = {"prompt_tokens": 1, "completion_tokens": count, "total_tokens": count + 1}
    yield choice("stop") + chunk([], usage) + "data: [DONE]\n\n"


def _messages(count: int) -> Iterator[str]:
    usage = {"input_tokens": 1, "output_tokens": 0}
    message = {"id": f"msg_{_ID}", "role": "assistant", "model": "m", "content": [], "usage": usage}
    yield _event("message_start", message=message) + _event(
        "content_block_start", index=0, content_block={"type": "text", "text": ""}
    )
    delta = {"type": "text_delta", "text": WORD}
    yield from [_event("content_block_delta", index=0, delta=delta)] * count
    yield (
        _event("content_block_stop", index=0)
        + _event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": count})
        + _event("message_stop")
    )


def _responses(count: int) -> Iterator[str]:
    item = {"id": f"msg_{_ID}", "type": "message", "role": "assistant", "content": []}
    yield _event("response.output_item.added", output_index=0, item=item)
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0, "logprobs": []}
    for number in range(count):
        yield _event("response.output_text.delta", sequence_number=number, delta=WORD, **place)
    item |= {"content": [{"type": "output_text", "text": WORD * count}]}
    usage = {"input_tokens": 1, "output_tokens": count}
    yield _event("response.output_item.done", output_index=0, item=item) + _event(
        "response.completed", response={"status": "completed", "output": [item], "usage": usage}
    )


_STREAMS = {"/v1/chat/completions": _chat, "/v1/messages": _messages, "/v1/responses": _responses}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        content = (body.get("messages") or body["input"])[-1]["content"]
        count = int(content if isinstance(content, str) else content[0]["text"])
        self.send_response_only(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for text in _STREAMS[self.path](count):
            # No catching up after a delay: chunks that come together are cheaper to read.
            time.sleep(GAP)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(text), text.encode()))
        self.wfile.write(b"0\r\n\r\n")


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), _Handler) as server:
        print("ready", flush=True)
        server.serve_forever()
