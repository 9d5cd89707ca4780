THINKER = """
    import asyncio
    from turnkeeper.plugin import REACT, Answer

    def apply(ctx, config):
        async def react(turn):
            turn.think("secret one")
            turn.stream("Begun")
            turn.think("secret two")
            if turn.text == "hang":
                await asyncio.Event().wait()
            return Answer("Begun and done.")

        ctx.provide(REACT, react)
"""


async def test_reasoning_never_reaches_a_chat_as_progress_a_partial_or_an_answer(chat, rig):
    await chat.start(agent=rig.plugin("thinker", THINKER))
    await chat.say("hang")
    await chat.sees("Begun")
    await rig.events_until(
        lambda event: event.type == "reasoning" and "secret two" in event.text,
        to=await chat.source(),
    )
    await chat.command("stop")
    await chat.say("answer")
    await chat.sees("Begun and done.")
    await chat.settles()

    ever_shown = [text for shown in chat.app.chats[chat.ann] for text in shown.versions]
    assert not [text for text in ever_shown if "secret" in text]
