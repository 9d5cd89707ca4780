from tests.support.rig import source
from turnkeeper.cli.send import send
from turnkeeper.core.errors import ServerUnavailable
from turnkeeper.core.inputs import NewMessage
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
