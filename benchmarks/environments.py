"""Installs each system in a virtual environment of its own, in Turnkeeper's cache."""

import hashlib
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.options import OURS, RELEASE
from benchmarks.tables import note
from turnkeeper.programs import cache_dir

ROOT = Path(__file__).parent.parent
RELEASE_COMMIT = "a2ce388"
PINS = {
    "floor": [],
    "harness": ["temporal-agent-harness==0.8.0"],
    "dbos": ["dbos==3.9.0"],
    "pydantic-ai": ["pydantic-ai-slim[openai,temporal]==2.82.0", "openai==3.76.1"],
    "langgraph": [
        "langgraph==1.3.6",
        "langgraph-checkpoint-postgres==3.2.0",
        "psycopg[binary]==3.3.11",
    ],
}
SHARED = ("aiohttp", "fastapi", "pydantic", "sse-starlette", "starlette", "temporalio", "uvicorn")
"""A peer gets the very versions that Turnkeeper runs on."""


class PeerUnavailable(Exception):
    pass


def _requirements(peer: str) -> list[str]:
    return [*PINS[peer], *(f"{name}=={version(name)}" for name in SHARED)]


def _folder(system: str) -> Path:
    contents = _requirements(system) if system in PINS else []
    digest = hashlib.sha256(" ".join([sys.version, *contents]).encode()).hexdigest()
    return cache_dir() / "benchmarks" / f"{system}-{digest[:12]}"


def python_of(system: str) -> Path:
    return _folder(system) / "bin" / "python"


def turnkeeper_of(system: str) -> Path:
    return python_of(system).with_name("turnkeeper")


def install(system: str) -> list[str]:
    """Install the system unless it is there, and return all that its environment holds.

    The checkout is installed each time, since it changes.
    """
    record = _folder(system) / "installed.txt"
    if not record.exists():
        _run(sys.executable, "-m", "venv", "--clear", record.parent)
    if system == OURS or not record.exists():
        note(f"Installing {system} in {record.parent}")
        pip = python_of(system), "-m", "pip"
        with tempfile.TemporaryDirectory(prefix="turnkeeper-release-") as scratch:
            _run(*pip, "install", *_to_install(system, Path(scratch)))
        record.write_text(_run(*pip, "list", "--format=freeze", "--exclude=pip"))
    return record.read_text().split()


def _to_install(system: str, scratch: Path) -> list[str | Path]:
    if system in PINS:
        return [*_requirements(system)]
    source = _export_release(scratch) if system == RELEASE else ROOT
    return ["-c", source / "constraints.txt", source]


def _export_release(folder: Path) -> Path:
    archive = folder / "release.tar"
    _run("git", "-C", ROOT, "archive", "--prefix=source/", "--output", archive, RELEASE_COMMIT)
    _run("tar", "-xf", archive, "-C", folder)
    return folder / "source"


def commit() -> str:
    """Names the code that is measured."""
    command = ["git", "-C", str(ROOT), "describe", "--always", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise PeerUnavailable((done.stderr or done.stdout).strip().rpartition("\n")[2])
    return done.stdout
