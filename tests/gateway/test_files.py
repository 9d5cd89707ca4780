from urllib.parse import unquote

import pytest

from tests.gateway.support import ALICE, DRAWING_AGENT, PAGE, TOKEN, gateway, problem
from turnkeeper import AsyncClient, NotFound

FILES = f"{ALICE}/messages/draw/files"


@pytest.fixture
async def api(rig):
    await rig.start(agent=rig.plugin("drawing", DRAWING_AGENT))
    await rig.ask("draw", sender="ann")
    async with gateway(rig) as api:
        yield api


async def test_a_file_comes_whole_as_a_download_that_a_browser_does_not_run(api):
    listed = (await api.get(f"{ALICE}/messages/draw")).json()["files"][0]
    response = await api.get(f"{FILES}/0")

    assert (listed["media_type"], listed["size"]) == ("text/html", len(PAGE))
    assert response.content == PAGE
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in response.headers["Content-Security-Policy"]
    kind, name = response.headers["Content-Disposition"].split("; ")
    assert (kind, unquote(name)) == ("attachment", "filename*=UTF-8''a\"; 页/.html")


async def test_a_file_that_is_not_there_is_refused(api):
    elsewhere = "/v1/conversations/bob/messages/draw/files/0", f"{FILES}/0?binding=team"
    for url in f"{FILES}/2", f"{FILES}/{10**30}", f"{ALICE}/messages/no/files/0", *elsewhere:
        assert problem(await api.get(url)) == (404, "not_found")
    for index in "-1", "first":
        assert problem(await api.get(f"{FILES}/{index}")) == (422, "invalid_input")


async def test_the_client_fetches_a_file_with_a_token_that_only_reads(api):
    token = (await api.post(f"{ALICE}/tokens", json={"rights": []})).json()["token"]
    async with AsyncClient(str(api.base_url), token=token) as client:
        alice = client.conversation("alice")
        assert await alice.file(await alice.message("draw")) == PAGE
        assert await alice.file("draw", 1) == bytes(range(256))
        with pytest.raises(NotFound, match="count from 0"):
            await alice.file("draw", 2)


@pytest.mark.parametrize("doomed", [ALICE, "/v1/senders/ann"])
async def test_erasure_removes_usage_reasoning_and_files(api, rig, doomed):
    async def stored():
        tables = "usage", "files", "events WHERE type = 'reasoning'"
        return [await rig.journal.value(f"SELECT count(*) FROM {table}") for table in tables]

    await rig.ask("draw", to="bob", sender="bob")
    assert await stored() == [2, 4, 2]

    assert (await api.delete(doomed)).status_code == 200

    assert await stored() == [1, 2, 1]
    assert problem(await api.get(f"{FILES}/0")) == (404, "not_found")
    async with AsyncClient(str(api.base_url), token=TOKEN) as client:
        assert (await client.usage()).total.input_tokens == 5
        assert await client.conversation("bob").file("draw") == PAGE
