"""Plain output. Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Sequence

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """`text` without the control characters through which it could drive a terminal."""
    return _CONTROLS.sub(lambda found: "" if found[0] == "\r" else "\ufffd", text)


def show(text: str) -> None:
    """A pipe is no safer than a terminal, since it often ends in one. JSON has the exact text."""
    print(printable(text), flush=True)


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    """One line of ASCII, so that neither the terminal nor its encoding can change the text."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value)), flush=True)


def show_table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich.cells import cell_len, set_cell_size

    cells = [[printable(str(cell)) for cell in row] for row in [head, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(map(set_cell_size, row, widths)).rstrip())
