import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from turnkeeper.plugin import Call, Context, Tool

_MOST_NAMES = 200
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"


class Settings(BaseModel):
    limit: int = Field(default=5, gt=0)


def apply(ctx: Context, config: dict[str, Any]) -> None:
    settings = ctx.settings(Settings, config)

    @ctx.tool(idempotent=True)
    async def tool_search(call: Call, query: str = "") -> str:
        """Find more tools. You have others than those that you can see, so search before you say
        that you cannot do something. Give a few keywords, or exact names; the tools found can be
        called from your next step on. An empty query lists the names.
        """
        deferred = [tool for tool in call.tools if tool.deferred]
        if not deferred:
            return "There are no more tools to find."
        names = set(re.findall(r"[A-Za-z0-9_-]+", query))
        if names and names <= {tool.name for tool in deferred}:
            found = [tool for tool in deferred if tool.name in names]
        else:
            found = _ranked(deferred, query)[: settings.limit]
        if not found:
            return ("Nothing matches. " if query.strip() else "") + _catalogue(deferred)
        call.reveal(*(tool.name for tool in found))
        lines = (f"- {tool.name}: {' '.join(tool.description.split())[:200]}" for tool in found)
        return "\n".join(["You can now call:", *lines])


def _catalogue(tools: Sequence[Tool]) -> str:
    names = ", ".join(tool.name for tool in tools[:_MOST_NAMES])
    more = f", and {len(tools) - _MOST_NAMES} more" if len(tools) > _MOST_NAMES else ""
    return f"Search for any of these by name: {names}{more}."


def _ranked(tools: Sequence[Tool], query: str) -> list[Tool]:
    """Those that share a term with `query`. Rare terms count most, and in a name threefold."""
    wanted = _terms(query)
    matches = [
        dict.fromkeys(wanted & _terms(tool.description), 1)
        | dict.fromkeys(wanted & _terms(tool.name), 3)
        for tool in tools
    ]
    holders = Counter(term for match in matches for term in match)
    scores = [
        sum(weight * math.log(1 + len(tools) / holders[term]) for term, weight in match.items())
        for match in matches
    ]
    best_first = sorted(zip(scores, tools, strict=True), key=lambda pair: -pair[0])
    return [tool for score, tool in best_first if score]


def _terms(text: str) -> set[str]:
    """Words without their plural s, and pairs of characters for scripts that have no spaces."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    terms = {word.removesuffix("s") for word in re.findall(rf"[^\W_{_UNSPACED}]{{2,}}", text)}
    for run in re.findall(f"[{_UNSPACED}]+", text):
        terms.update(run[start : start + 2] for start in range(max(len(run) - 1, 1)))
    return terms
