import textwrap

import pytest

from turnkeeper.testing import Chat

PRELUDE = """
from pydantic_ai import *
from pydantic_ai.capabilities import *
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url={url!r}, api_key="sk-secret"))
"""


@pytest.fixture
def chat(model, tmp_path):
    """Makes a `Chat` for the `agent` in some code, where `model` is the stand-in."""

    def make(code, *, approve=False, setup=None, **settings):
        source = PRELUDE.format(url=model.openai_url) + textwrap.dedent(code)
        (tmp_path / "mine.py").write_text(source)
        table = {"files": ["mine.py"], "agent": "mine:agent", **settings}
        return Chat({"pydantic-ai": table}, base=tmp_path, approve=approve, setup=setup)

    return make
