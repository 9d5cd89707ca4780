import os
import ssl

import pytest
import trustme

from tests.support.clouds import KEY, Bedrock, Gemini

CLAUDE = "bedrock:us.anthropic.claude-sonnet-5-5"


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch, tmp_path):
    """The SDKs find nothing of this machine's, and ask no metadata service."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "GEMINI_")):
            monkeypatch.delenv(name)
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS":
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
async def gemini(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)
    async with Gemini() as server:
        server.table = {"model": "google:gemini-3-flash-preview", "base_url": server.url}
        yield server
    assert server.refused == []


@pytest.fixture
async def bedrock(monkeypatch, tmp_path):
    """Over TLS, without which boto3 sends no API key."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "authority.pem"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    async with Bedrock(tls) as server:
        region = {"region_name": "us-east-1"}
        server.table = {"model": CLAUDE, "base_url": server.url, "provider": region}
        yield server
    assert server.refused == []


@pytest.fixture(params=["gemini", "bedrock"])
def cloud(request, gemini, bedrock):
    return {"gemini": gemini, "bedrock": bedrock}[request.param]
