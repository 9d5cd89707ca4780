from turnkeeper.journal.hints import EVENTS, STOPS, listen


async def test_a_process_listens_only_to_the_channels_that_it_has_watched(rig, monkeypatch):
    await rig.start(workers=False)

    async def notify(channel):
        await rig.journal.fetch("SELECT pg_notify($1, 'subject')", channel)

    async with listen(rig.journal.direct_url) as hints:
        heard, deliver = [], hints._deliver
        monkeypatch.setattr(
            hints, "_deliver", lambda *hint: heard.append(hint[2]) or deliver(*hint)
        )
        with hints.watch(STOPS, "subject") as stopped:
            await stopped.wait()  # for whatever was missed before it listened
            stopped.clear()
            await notify(EVENTS)
            await notify(STOPS)
            await stopped.wait()
        assert heard == [STOPS, STOPS]

        with hints.watch(EVENTS, "subject") as logged:
            await logged.wait()
            logged.clear()
            await notify(EVENTS)
            await logged.wait()
