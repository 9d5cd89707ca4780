"""Run a fleet under faults, and check its promises. See docs/chaos.md."""

import argparse
import asyncio
import json
import logging
import shutil
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from tests.chaos.faults import FAULTS
from tests.chaos.mix import MIX
from tests.chaos.plan import plan
from tests.chaos.report import complaints, render
from tests.chaos.run import run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--messages", type=int, default=5000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    options = parser.parse_args()
    if options.faults < len(FAULTS):
        parser.error(f"--faults must be at least {len(FAULTS)}, for one of each kind")
    if options.messages < (least := options.faults + sum(kind.messages for kind in MIX.values())):
        parser.error(f"--messages must be at least {least}, for each kind and each fault")

    logging.basicConfig(level=logging.ERROR)
    folder, began = Path(tempfile.mkdtemp(prefix="turnkeeper-chaos-")), time.monotonic()
    print(f"Seed {options.seed}. Logs and data are in {folder}.", file=sys.stderr)

    def progress(seen):
        counts = f"{len(seen.streams)} conversations, {len(seen.inputs)} inputs"
        last = f"fault {len(seen.faults)}: {seen.faults[-1].kind}" if seen.faults else ""
        print(f"{time.monotonic() - began:4.0f} s  {counts}, {last}", file=sys.stderr)

    acts = plan(options.seed, options.messages, options.faults)
    seen = asyncio.run(run(acts, folder, progress=progress))
    (folder / "observations.json").write_text(json.dumps(asdict(seen)))
    found = complaints(seen, faults=options.faults)
    print(f"Seed {options.seed}, {time.monotonic() - began:.0f} s\n\n{render(seen, found)}")
    if not found and not options.keep:
        shutil.rmtree(folder)
    return bool(found)


sys.exit(main())
