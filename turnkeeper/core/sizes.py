"""How much a Step may give and a page may hold. docs/configuration.md lists these limits.

Each is far above real use. They are fixed, since whatever one process stores, all must read back.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from turnkeeper.core.failures import StepError

MAX_OUTPUT = 4_000_000
"""Characters of one Step's text, of its reasoning, and of all its calls together."""
MAX_CALLS = 256
MAX_VALUE = 16_000_000
"""Characters of JSON that a plugin keeps for itself."""
MAX_DEPTH = 100
"""Pydantic, which our clients use too, reads JSON only to a depth of 200."""
MAX_RESULT = 10_000_000
PAGE_BYTES = 4 * 1024 * 1024

TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
_NESTS = (dict, list, tuple)


def excess(cause: str) -> StepError:
    return StepError(cause, code="output_too_large")


@dataclass
class Tally:
    """Counts one kind of output as it comes, so that an endless one is cut off."""

    what: str
    limit: int = MAX_OUTPUT
    count: int = 0

    def add(self, text: str) -> None:
        self.count += len(text)
        if self.count > self.limit:
            raise excess(f"{self.what} went over the limit of {self.limit:,} characters.")


def text_tally() -> Tally:
    return Tally("The Step's text")


def reasoning_tally() -> Tally:
    return Tally("The Step's reasoning")


def calls_tally() -> Tally:
    return Tally("The arguments of the Step's calls")


def check_call_count(count: int) -> None:
    if count > MAX_CALLS:
        raise excess(f"The Step asked for more than {MAX_CALLS} calls at once.")


def too_deep(value: Any) -> bool:
    """Goes level by level, since recursion is what a deep value breaks."""
    level: Iterable[Any] = [value]
    for _ in range(MAX_DEPTH + 1):
        # By identity, or a value that holds itself twice would double at each level.
        nests = {id(item): item for item in level if isinstance(item, _NESTS)}
        if not nests:
            return False
        level = chain.from_iterable(
            n.values() if isinstance(n, dict) else n for n in nests.values()
        )
    return True


def spelled(what: str, value: Any) -> str:
    """`value` as JSON. Raises if it is none, or could not be read back."""
    if too_deep(value):
        raise excess(f"{what} is {TOO_DEEP}.")
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def check_value(what: str, value: Any) -> None:
    Tally(what, MAX_VALUE).add(spelled(what, value))


def readable(arguments: Any) -> Any:
    """Release 0.1.0 stored arguments of any depth. Those that no reader could take become text."""
    return json.dumps(arguments, ensure_ascii=False) if too_deep(arguments) else arguments


def kept_result(text: str) -> str:
    """The tool has run, so its result is cut and not refused. A model reads only the start."""
    if len(text) <= MAX_RESULT:
        return text
    note = f"[This result had {len(text):,} characters. Only the first {MAX_RESULT:,} were kept.]"
    return f"{note}\n{text[:MAX_RESULT]}"


def fitting(sizes: Iterable[int], room: int = PAGE_BYTES) -> int:
    """How many items go on a page. The first always does, so that paging reaches every one."""
    count = 0
    for size in sizes:
        room -= size
        if count and room < 0:
            break
        count += 1
    return count
