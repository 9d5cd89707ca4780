"""Files are stored once for each message, referred to by id, and loaded only to be read.

An id is `MESSAGE/ORDINAL` for what a sender attached, and `MESSAGE/DIGEST` for what was made.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from turnkeeper.core.text import one_line
from turnkeeper.core.transcript import Attachment
from turnkeeper.journal.database import Connection

Listing = list[dict[str, Any]] | None
"""What a `files` column holds."""

ATTACHED = """(
    SELECT json_agg(json_build_object(
        'id', message || '/' || ordinal, 'name', name, 'media_type', media_type
    ) ORDER BY ordinal) FROM attachments WHERE message = key)"""
"""The `Listing` of what came with a row of `messages`."""

_LOAD = """
    SELECT id, coalesce(a.data, f.data)
    FROM (SELECT id, split_part(id, '/', 1) AS key, split_part(id, '/', 2) AS part
          FROM unnest($1::text[]) AS id) AS wanted
    LEFT JOIN attachments a ON a.message = key AND a.ordinal::text = part
    LEFT JOIN files f ON f.message = key AND f.digest = part"""


@dataclass(frozen=True)
class NewFile:
    digest: str
    name: str
    media_type: str
    data: bytes


def new_files(files: Sequence[Attachment]) -> list[NewFile]:
    """Hashing takes time, so call this before the conversation is locked."""
    return [
        NewFile(
            hashlib.sha256(file.data).hexdigest(),
            one_line(file.name, 200),
            one_line(file.media_type, 200),
            file.data,
        )
        for file in files
    ]


async def store_files(db: Connection, message: str, files: Sequence[NewFile]) -> Listing:
    listing = []
    for file in files:
        await db.execute(
            "INSERT INTO files (message, digest, data) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            *(message, file.digest, file.data),
        )
        listing.append(
            {
                "id": f"{message}/{file.digest}",
                "name": file.name,
                "media_type": file.media_type,
                "size": len(file.data),
            }
        )
    return listing or None


def listed_files(listing: Listing) -> tuple[Attachment, ...]:
    return tuple(
        Attachment(file["name"], file["media_type"], b"", id=file["id"], loaded=False)
        for file in listing or ()
    )


async def load_files(db: Connection, files: Sequence[Attachment]) -> tuple[Attachment, ...]:
    """`files` with their data. One whose message has been deleted comes back as it is."""
    ids = list({file.id for file in files if not file.loaded})
    found = {id: data for id, data in await db.fetch(_LOAD, ids) if data is not None} if ids else {}
    return tuple(
        replace(file, data=found[file.id], loaded=True) if file.id in found else file
        for file in files
    )
