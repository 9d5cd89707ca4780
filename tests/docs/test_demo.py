"""The README's transcript is what its command prints, with the real starter model."""

import os
import re
import shlex
import sys

import pytest

from tests.docs.manual import ROOT, Example
from turnkeeper.programs import Subprocess, cache_dir, clean_environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def without_the_models_words(transcript):
    """They can differ from one processor to the next."""
    return re.sub(r"^agent: \w.*?(?=^--)", "agent: …\n", transcript.strip(), flags=re.M | re.S)


async def test_an_answer_goes_on_after_a_kill_as_the_readme_shows(tmp_path):
    command, shown = Example("README.md", "kill -9").text.split("\n", 1)
    hub = {
        name: value for name, value in os.environ.items() if name.startswith(("HF_", "SSL_CERT_"))
    }
    demo = Subprocess(
        [sys.executable, *shlex.split(command.removeprefix("$ .venv/bin/python "))],
        log=tmp_path / "log",
        env=clean_environment(TURNKEEPER_CACHE=str(cache_dir()), **hub),
        cwd=ROOT,
    )
    try:
        assert await demo.wait() == 0, demo.output()
    finally:
        await demo.stop()
    assert without_the_models_words(demo.output()) == without_the_models_words(shown)
