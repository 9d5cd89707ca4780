"""Which files a message may carry. They are known by their content, whatever they are called."""

import re
from collections.abc import Sequence

from turnkeeper.core.errors import BadInput, TooLarge
from turnkeeper.core.text import decode, one_line
from turnkeeper.core.transcript import Attachment

MIB = 1024 * 1024
MAX_IMAGE_BYTES = 5 * MIB
MAX_TEXT_FILE_BYTES = MIB
MAX_ATTACHMENTS = 10
MAX_TOTAL_BYTES = 10 * MIB
ACCEPTED = "Send text, images (PNG, JPEG, GIF or WebP, up to 5 MiB) or text files (up to 1 MiB)."

_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def attachment(name: str, data: bytes) -> Attachment:
    name = one_line(name, 200) or "file"
    for media_type, magic in _IMAGES.items():
        if re.match(magic, data, re.DOTALL):
            if len(data) > MAX_IMAGE_BYTES:
                raise too_large(name)
            return Attachment(name, media_type, data)
    try:
        text = decode(data)
    except UnicodeDecodeError:
        raise unsupported(name) from None
    if "\0" in text or text.startswith("%PDF-"):
        raise unsupported(name)
    if len(data) > MAX_TEXT_FILE_BYTES:
        raise too_large(name)
    return Attachment(name, "text/plain", text.encode())


def check_totals(count: int, size: int) -> None:
    if count > MAX_ATTACHMENTS or size > MAX_TOTAL_BYTES:
        raise TooLarge(f"A message may have {MAX_ATTACHMENTS} attachments, of 10 MiB in all.")


def check_made(files: Sequence[Attachment]) -> None:
    """Refuse what a plugin returned, if it could not be stored whole."""
    for file in files:
        match file:
            case Attachment(str(), str(), bytes(), loaded=True):
                pass
            case Attachment(loaded=False):
                raise BadInput("A file was returned without its data. Load it with turn.read.")
            case _:
                raise BadInput("Each file must be an Attachment(name, media_type, data).")
    check_totals(len(files), sum(len(file.data) for file in files))


def unsupported(name: str) -> BadInput:
    return BadInput(f'"{one_line(name, 80)}" is not of a kind that can be read. {ACCEPTED}')


def too_large(name: str) -> TooLarge:
    return TooLarge(f'"{one_line(name, 80)}" is too large. {ACCEPTED}')
