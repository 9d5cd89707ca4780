"""`turnkeeper send`."""

import asyncio
import sys
from contextlib import aclosing

from turnkeeper.core.errors import BadInput
from turnkeeper.core.inputs import MAX_TEXT_BYTES, NewMessage, Source
from turnkeeper.core.states import OPEN, State
from turnkeeper.core.views import MessageView
from turnkeeper.journal.reads import read_message
from turnkeeper.workers.cli.link import ENDINGS, Link
from turnkeeper.workers.cli.logs import log_nowhere
from turnkeeper.workers.cli.output import show, show_json, tell
from turnkeeper.workers.cli.piped import STOPPED, Commentary
from turnkeeper.workers.config import load_config
from turnkeeper.workers.connect import Site
from turnkeeper.workers.settings import load_settings

_QUEUED = "The message is stored, and waits for its turn or for a worker."


def read_text(words: tuple[str, ...]) -> str:
    if words and words != ("-",):
        return " ".join(words)
    if not sys.stdin or (not words and sys.stdin.isatty()):
        raise BadInput("Give the message as an argument, or on standard input.")
    return sys.stdin.buffer.read(MAX_TEXT_BYTES + 8).decode("utf-8-sig", "replace").rstrip("\r\n")


async def send(source: Source, new: NewMessage, *, wait: bool, json: bool) -> int:
    settings = load_settings()
    limits = load_config(settings.config).limits
    log_nowhere()
    async with Site.find(settings).engine(limits) as engine:
        link = Link(engine, source)
        after = (await link.recent(1)).last_event_id
        # It may be stored by the time a server fails. To give up then would invite a second copy.
        message = (await link.patiently(lambda: engine.submit(source, new))).message
        if wait and message.state not in ENDINGS:
            message = await _outcome(link, new.id, after)
    accepted = message.state is State.ANSWERED or (not wait and message.state in OPEN)
    if json:
        show_json(message)
    elif accepted:
        show((message.answer or "") if wait else message.id)
    if not accepted:
        stopped = message.state is State.STOPPED
        tell(message.notice.message if message.notice and not stopped else STOPPED)
    return 0 if accepted else 1


async def _outcome(link: Link, id: str, after: int) -> MessageView:
    commentary = Commentary()
    reminder = asyncio.get_running_loop().call_later(5, tell, _QUEUED)
    async with aclosing(link.events(after)) as events:
        while True:
            event = await anext(events)
            if event.message != id or event.type == "received":
                continue
            reminder.cancel()
            commentary.hear(event)
            if event.type in ENDINGS:
                message = await link.patiently(
                    lambda: read_message(link.engine.journal, link.source, id)
                )
                if message.state in ENDINGS:
                    return message
