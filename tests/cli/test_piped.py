from tests.support.models import quota, say
from tests.support.rig import source
from turnkeeper.cli import piped
from turnkeeper.cli.conversation import CliConversation
from turnkeeper.core import notices
from turnkeeper.journal import endings
from turnkeeper.journal.conversation import lock


async def test_a_retry_is_answered_though_news_of_the_model_came_before_it(
    rig, model, monkeypatch, capfd
):
    await rig.start(limits={"quota_backoff": [3600]})
    model.on("hi", quota())
    model.on("hi", say("Hello."))

    async def lines():
        yield "hi"
        async with lock(rig.journal, source("alice")) as conversation:
            [message] = conversation.in_state("waiting")
            await endings.tell(conversation, message, "model_back", notices.MODEL_BACK)
        yield "/retry"

    monkeypatch.setattr(piped, "_lines", lines)

    assert await piped.chat_in_pipe(CliConversation(rig.engine, source("alice"))) == 0
    assert capfd.readouterr().out == "Hello.\n"
