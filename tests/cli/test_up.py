import asyncio
import json
import os
import signal
import stat

import httpx
import pytest

from tests.support.command_line import finish
from tests.support.models import hang, say
from tests.support.processes import all_end, descendants
from turnkeeper.embedded.endpoints import read_endpoints

pytestmark = pytest.mark.slow


async def test_up_serves_the_api_and_the_one_shot_commands_and_leaves_no_process(cli, model):
    cli.configure(model)
    model.on("slow", hang())
    up = await cli.up()
    token = cli.home / "token"
    assert stat.S_IMODE(token.stat().st_mode) == 0o600

    answered = await cli.run("send", "--id", "m1", "--sender", "ann", "hello", "there")
    assert (answered.status, answered.out) == (0, "echo: hello there\n")
    async with httpx.AsyncClient(trust_env=False) as http:
        response = await http.get(
            f"{read_endpoints(cli.home).gateway}/v1/conversations/default/messages/m1",
            headers={"Authorization": f"Bearer {token.read_text().strip()}"},
        )
    assert response.json()["sender"] == "ann"

    assert (await cli.run("send", "--id", "m2", "--no-wait", input=b"slow\n")).out == "m2\n"
    await model.received("slow")
    rejected, status, health, listed, second = await asyncio.gather(
        cli.run("send", "--if-busy", "reject", "me too"),
        cli.json("status"),
        cli.json("health"),
        cli.run("list"),
        cli.run("up"),
    )
    assert (rejected.status, rejected.out) == (1, "")
    assert "rejected" in rejected.err
    assert (status["active"], health["pending_count"]) == ("m2", 1)
    assert listed.out.splitlines()[1].split()[:3] == ["api", "default", "busy"]
    assert (second.status, second.err.count("\n")) == (1, 1)
    assert "already running" in second.err

    assert (await cli.json("stop"))["messages"] == ["m2"]
    assert "> hello there\necho: hello there\n\n> slow\n[stopped]" in (await cli.run("history")).out

    children = descendants(up.pid)
    up.send_signal(signal.SIGTERM)
    result = await finish(up)
    assert result.status == 0
    assert "Traceback" not in result.err
    assert not (cli.home / "endpoints.json").exists()
    await all_end(children)


async def test_with_everything_killed_in_mid_answer_and_restarted_it_arrives_once(cli, model):
    cli.configure(model)
    model.on("question", say("half"), hang())
    model.on("question", say("the whole answer"))
    up = await cli.up()
    chat = await cli.start("chat")
    chat.stdin.write(b"question\n")
    await model.received("question")

    children = descendants(up.pid)
    up.kill()
    await all_end(children)
    await cli.up()
    chat.stdin.close()
    result = await finish(chat)

    assert (result.status, result.out) == (0, "the whole answer\n")
    [message] = (await cli.json("history"))["messages"]
    assert [turn["status"] for turn in message["turns"]] == ["completed"]


async def test_a_closed_pipe_ends_chat_quietly_and_leaves_no_process(cli, model):
    cli.configure(model)
    reading, writing = os.pipe()
    chat = await cli.start("chat", stdout=writing)
    os.close(writing)
    chat.stdin.write(b"one\n")
    await asyncio.to_thread(os.read, reading, 100)
    children = descendants(chat.pid)
    os.close(reading)
    chat.stdin.write(b"two\n")

    assert await chat.stderr.read() == b""
    assert await chat.wait() == 128 + signal.SIGPIPE
    await all_end(children)


async def test_the_parts_run_as_processes_of_their_own(external, model):
    external.configure(model)
    assert (await external.json("migrate"))["applied"] == []
    assert [agent["changed"] for agent in await external.json("publish")] == [True]
    worker = await external.start("worker")
    gateway = await external.start("gateway", "--port", "0", env={"TURNKEEPER_TOKEN": "secret"})
    await gateway.stdout.readline()
    url = (await gateway.stdout.readline()).split()[-1].decode()

    headers = {"Authorization": "Bearer secret"}
    async with httpx.AsyncClient(headers=headers, trust_env=False) as http:
        await http.post(f"{url}/v1/conversations/c/messages", json={"id": "m", "text": "hi"})
    repeat = await external.run("send", "-c", "c", "--id", "m", "--json", "hi")
    assert json.loads(repeat.out)["answer"] == "echo: hi"
    assert len(model.requests) == 1

    worker.send_signal(signal.SIGINT)
    gateway.send_signal(signal.SIGHUP)
    assert (await worker.wait(), await gateway.wait()) == (0, 0)
