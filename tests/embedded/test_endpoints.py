import json
import subprocess
import sys

import pytest

from turnkeeper.embedded.endpoints import Endpoints, read_endpoints, write_endpoints

ENDPOINTS = Endpoints("127.0.0.1:7233", "postgresql://u:secret@h/d", gateway="http://h")


def test_endpoints_are_private_and_read_back(tmp_path):
    write_endpoints(tmp_path, ENDPOINTS)
    [file] = tmp_path.iterdir()
    assert file.stat().st_mode & 0o777 == 0o600
    keys = {"gateway", "temporal", "temporal_ui", "temporal_cli", "database"}
    assert keys <= json.loads(file.read_text()).keys()
    assert read_endpoints(tmp_path) == ENDPOINTS
    assert "secret" not in repr(ENDPOINTS)


def test_a_reused_pid_does_not_revive_endpoints(tmp_path):
    write_endpoints(tmp_path, ENDPOINTS)
    record = json.loads((tmp_path / "endpoints.json").read_text())
    record["owner"]["started"] = "earlier"
    (tmp_path / "endpoints.json").write_text(json.dumps(record))
    assert read_endpoints(tmp_path) is None


@pytest.mark.parametrize("content", [None, b"", b"{", b"[]", b"\xff", b'{"owner": {"pid": "x"}}'])
def test_missing_or_damaged_endpoints_count_as_none(tmp_path, content):
    if content is not None:
        (tmp_path / "endpoints.json").write_bytes(content)
    assert read_endpoints(tmp_path) is None


def test_reading_endpoints_imports_no_server_library():
    script = "import sys, turnkeeper.embedded.endpoints; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"temporalio", "rattler", "asyncpg", "filelock", "pydantic"} & set(loaded)
