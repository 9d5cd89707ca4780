"""Pruning saves rows, and no subscriber can tell."""

from tests.support.processes import until
from tests.support.rig import source
from turnkeeper.journal.feed import read_events

# Each piece waits for the one before it to be in the log, so that none shares a row.
SLOW_TALKER = """
    import asyncio, pathlib
    from turnkeeper.plugin import REACT, Answer

    def apply(ctx, config):
        async def react(turn):
            for n, piece in enumerate(["wrong", "er", None, "a😀", "中文 ", "c", "d"]):
                turn.stream(piece) if piece else turn.reset()
                while not pathlib.Path(config["folder"], f"{turn.text}{n}").exists():
                    await asyncio.sleep(0.005)
            return Answer("a😀中文 cd")

        ctx.provide(REACT, react)
"""


def story(events):
    """Events as a subscriber experiences them: how text was cut into deltas is not part of it."""
    told = []
    for event in events:
        if told and event.type == told[-1][0] == "delta":
            told[-1] = ("delta", told[-1][1] + event.text, event.id)
        else:
            told.append((event.type, event.text, event.id))
    return told


async def test_a_subscriber_resumes_from_any_id_after_pruning(rig):
    agent = rig.plugin("talker", SLOW_TALKER)
    agent["talker"]["folder"] = str(rig.folder)
    tk = await rig.start(agent=agent, limits={"token_retention": 0.01, "sweep_interval": 1})
    log = []

    async def talk(text, pieces):
        await tk.send(text)
        log[:] = await tk.events_until(lambda e: (e.type, e.message) == ("started", text))
        for n in range(pieces):
            news = await until(lambda: read_events(tk.journal, source("alice"), log[-1].id))
            log.extend(news)
            (tk.folder / f"{text}{n}").touch()

    await talk("first", 7)
    await tk.reaches("first", "answered")
    whole = log + await read_events(tk.journal, source("alice"), log[-1].id)
    await talk("running", 2)

    def deltas(message):
        query = "SELECT count(*) FROM events WHERE type = 'delta' AND message = $1"
        return tk.journal.value(query, message)

    async def pruned():
        return await deltas("first") == 2

    await until(pruned)
    assert sum(event.type == "delta" for event in whole) == 6
    for after in range(whole[-1].id + 1):
        resumed = await read_events(tk.journal, source("alice"), after)
        resumed = [event for event in resumed if event.message == "first"]
        assert story(resumed) == story(whole[after:])
    assert await deltas("running") == 2
