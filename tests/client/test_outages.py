import asyncio
from contextlib import AsyncExitStack

import httpx
import pytest

from tests.gateway.support import TOKEN
from tests.support.models import hold, say
from turnkeeper import AsyncClient, Unreachable
from turnkeeper.gateway import serve_gateway


class Lossy(httpx.AsyncHTTPTransport):
    """Every request reaches the gateway. Of three responses, one is lost and one becomes a 503."""

    sent = 0

    async def handle_async_request(self, request):
        response = await super().handle_async_request(request)
        self.sent += 1
        if self.sent % 3 == 0:
            return response
        await response.aclose()
        if self.sent % 3 == 1:
            raise httpx.ReadError("lost")
        return httpx.Response(503, text="<html>")


async def test_a_lost_response_or_a_503_never_repeats_a_message_or_a_command(client, model):
    async with AsyncClient(transport=Lossy()) as lossy:
        assert await lossy.conversation("alice").ask("once") == "echo: once"
        await lossy.conversation("alice").new()
    async with AsyncClient(transport=Lossy(), retry_for=0) as hasty:
        with pytest.raises(Unreachable, match="lost") as lost:
            await hasty.conversation("alice").send("twice?")

    alice = client.conversation("alice")
    await alice.ask("twice?", id=lost.value.id)
    assert [message.session for message in (await alice.history()).messages] == [1, 2]
    assert len(model.requests) == 2


async def test_streams_and_waits_go_on_when_the_gateway_returns_on_another_port(tk, announce):
    gate = asyncio.Event()
    tk.model.on("go", say("One"), hold(gate), say(" two"))
    async with AsyncExitStack() as stack, AsyncExitStack() as first:
        announce(await first.enter_async_context(serve_gateway(tk.engine, token=TOKEN)))
        alice = (await stack.enter_async_context(AsyncClient())).conversation("alice")
        waiting = asyncio.create_task(alice.wait(await alice.send("go", id="m1")))
        events = []
        async for event in alice.stream("m1"):
            events.append(event)
            if event.text == "One":
                await first.aclose()
                gate.set()
                await tk.reaches("m1", "answered")
                announce(await stack.enter_async_context(serve_gateway(tk.engine, token=TOKEN)))

        assert (await waiting).answer == "One two"
    assert [event.id for event in events] == [event.id for event in await tk.events()]
    assert [event.draft for event in events] == ["", "", "One", "One two", "One two"]
