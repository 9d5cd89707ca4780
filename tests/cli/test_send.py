import io

import pytest

from tests.support.rig import source
from turnkeeper.cli.send import read_text, send
from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.core.inputs import MAX_TEXT_BYTES, NewMessage
from turnkeeper.engine.dispatch import Dispatch


async def test_send_reports_no_failure_for_a_message_that_is_stored_and_will_run(
    tk, external, model, monkeypatch, capfd
):
    announce = Dispatch.announce

    async def fail_once(*_):
        monkeypatch.setattr(Dispatch, "announce", announce)
        raise ServerUnavailable("Temporal is unavailable")

    monkeypatch.setattr(Dispatch, "announce", fail_once)
    monkeypatch.setattr("turnkeeper.cli.send.log_nowhere", lambda: None)
    monkeypatch.chdir(external.folder)
    for name, value in external.environment.items():
        monkeypatch.setenv(name, value)

    assert await send(source("alice"), NewMessage("m1", "hi"), wait=True, json=False) == 0

    out, err = capfd.readouterr()
    assert out == "echo: hi\n"
    assert "Waiting for it to come back" in err
    assert len(model.requests) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_longest_message_is_read_whole_however_windows_saved_it(encoding, monkeypatch):
    text = "é" + "a" * (MAX_TEXT_BYTES - 2)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(f"{text}\r\n".encode(encoding))))

    assert read_text(()) == text
