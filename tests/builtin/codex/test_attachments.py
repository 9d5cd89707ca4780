"""Images and text files reach Codex's model, up to the largest that a message may carry."""

import base64
import struct
import zlib

from tests.support.codex_model import say
from turnkeeper.core.attachments import MAX_IMAGE_BYTES, MIB, attachment


def png(size):
    """One pixel, padded to `size` bytes."""

    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    head = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">2I5B", 1, 1, 8, 2, 0, 0, 0))
    tail = chunk(b"IDAT", zlib.compress(bytes(4))) + chunk(b"IEND", b"")
    return head + chunk(b"paDd", bytes(size - len(head + tail) - 12)) + tail


def images(request):
    urls = [part["image_url"] for part in request.parts("user") if "image_url" in part]
    return [base64.b64decode(url.removeprefix("data:image/png;base64,")) for url in urls]


async def test_files_arrive_with_or_without_a_caption_and_too_much_text_is_named(
    start, rig, llm, codex
):
    await start(url=codex.url)
    llm.handler = lambda _: [say("Seen.")]
    picture, notes = attachment("a.png", png(200)), attachment('"a".txt', "é 你好".encode())

    await rig.ask("look", attachments=(picture, notes))
    assert images(llm.requests[-1]) == [picture.data]
    assert llm.requests[-1].texts()[-2:] == ['<file name="\\"a\\".txt">\né 你好\n</file>', "look"]

    assert (await rig.ask("", id="bare", to="bob", attachments=(picture,))).answer == "Seen."
    assert images(llm.requests[-1]) == [picture.data]

    refused = await rig.ask("read", attachments=(attachment("long.txt", b"a" * MIB),))
    assert refused.state == "failed" and "Codex takes 1,048,576" in refused.notice.message
    assert len(llm.requests) == 2

    largest, text = (attachment("large.png", png(MAX_IMAGE_BYTES)),) * 2, "é" * (MIB // 2)
    assert (await rig.ask(text, id="largest", to="eve", attachments=largest)).answer == "Seen."
    assert len(images(llm.requests[-1])) == 2 and llm.requests[-1].texts()[-1] == text
