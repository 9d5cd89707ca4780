"""`progress`, which also runs by itself, as a part of the whole."""

import io
from contextlib import redirect_stdout
from typing import Any

from benchmarks import progress
from benchmarks.options import OURS, Options
from benchmarks.tables import Findings

SYSTEMS = (OURS,)


async def measure(options: Options) -> dict[str, Any]:
    with redirect_stdout(io.StringIO()) as table:
        missed = await progress.main(options.size(progress.ROUNDS, 2))
    return {"table": table.getvalue().strip(), "missed": bool(missed)}


def findings(result: dict[str, Any]) -> Findings:
    return Findings([result["table"]], missed=result["missed"])
