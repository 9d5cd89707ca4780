"""A migration that adds a column must not break the processes that are still running."""

import ast
import re
from pathlib import Path

import turnkeeper
from tests.support.channels.chat import Chat
from tests.support.channels.telegram import TelegramStandIn
from tests.support.processes import until

TOOL = """
    def apply(ctx, config):
        @ctx.tool
        async def look() -> str:
            "Look."
            return "seen"
"""
AGENT = """
    from turnkeeper.plugin import REACT, Answer, Effects, ToolCall

    def apply(ctx, config):
        async def react(turn):
            if turn.results:
                return Answer(f"{turn.results[0].text}: {turn.text}")
            return Effects([ToolCall("look", {})])

        ctx.provide(REACT, react)
"""


async def test_workers_and_delivery_go_on_when_every_table_gains_a_column(rig, monkeypatch):
    async with TelegramStandIn() as app:
        for name, value in app.environment.items():
            monkeypatch.setenv(name, value)
        chat = Chat(app, rig)
        agent = rig.plugin("look", TOOL) | rig.plugin("agent", AGENT)
        await chat.start(agent=agent, limits={"sweep_interval": 1, "max_per_sender": 100})
        await chat.say("before")
        await chat.sees("seen: before")
        await chat.settles()

        query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        for (table,) in await rig.journal.fetch(query):
            await rig.journal.fetch(f"ALTER TABLE {table} ADD of_a_later_release text")

        await chat.say("after")
        await chat.sees("seen: after")
        await chat.settles()
        message = await rig.ask("by the API")
        assert (message.answer, len(message.turns)) == ("seen: by the API", 1)
        await rig.journal.fetch("UPDATE conversations SET signalled = 0")
        swept = "SELECT bool_and(signalled = last_input) FROM conversations"
        await until(lambda: rig.journal.value(swept))
        assert (await rig.engine.delete("team", sender=str(chat.ann))).messages == 2
        await rig.stop_workers()


UNNAMED = re.compile(r"SELECT \*[^()]* FROM \w+\b(?!\()|RETURNING \*|INSERT INTO \w+ [VS]")


def test_no_query_takes_or_fills_the_columns_of_a_table_by_their_places():
    root = Path(turnkeeper.__file__).parent
    files = [*root.glob("journal/*.py"), *root.glob("snapshots/*.py")]
    guilty = {
        file.name
        for file in files
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant) and UNNAMED.search(" ".join(str(node.value).split()))
    }

    assert not guilty
