"""Installs each peer in a virtual environment of its own, in Turnkeeper's cache."""

import hashlib
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from turnkeeper.programs import cache_dir

PINS = {"floor": [], "harness": ["temporal-agent-harness==0.8.0"], "dbos": ["dbos==3.9.0"]}
SHARED = ("aiohttp", "fastapi", "pydantic", "sse-starlette", "starlette", "temporalio", "uvicorn")
"""A peer gets the very versions that Turnkeeper runs on."""


class PeerUnavailable(Exception):
    pass


def _requirements(peer: str) -> list[str]:
    return [*PINS[peer], *(f"{name}=={version(name)}" for name in SHARED)]


def _folder(peer: str) -> Path:
    digest = hashlib.sha256(" ".join([sys.version, *_requirements(peer)]).encode()).hexdigest()
    return cache_dir() / "benchmarks" / f"{peer}-{digest[:12]}"


def python_of(peer: str) -> Path:
    return _folder(peer) / "bin" / "python"


def install(peer: str) -> list[str]:
    """Install the peer unless it is there, and return all that its environment holds."""
    record = _folder(peer) / "installed.txt"
    if not record.exists():
        print(f"Installing {peer} in {record.parent}", file=sys.stderr)
        _run(sys.executable, "-m", "venv", "--clear", record.parent)
        _run(python_of(peer), "-m", "pip", "install", *_requirements(peer))
        record.write_text(_run(python_of(peer), "-m", "pip", "freeze"))
    return record.read_text().split()


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise PeerUnavailable((done.stderr or done.stdout).strip().rpartition("\n")[2])
    return done.stdout
