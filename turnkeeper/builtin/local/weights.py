"""From the `model` setting to a GGUF file on this disk."""

import asyncio
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from turnkeeper.plugin import StepError, Subprocess, Unavailable, cache_dir, clean_environment

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+(/[\w.-]+)*)?", re.ASCII)

# What a download needs of our environment: the hub's own settings, proxies and certificates.
_PASSED_ON = re.compile(r"(HF|SSL_CERT|XDG)_.*|(HTTPS?|ALL|NO)_PROXY|PYTHON(PATH|HOME)", re.I)


def check_name(model: str) -> str:
    """Refuse what can be neither a file nor a repository."""
    if not (_is_file(model) or _REPOSITORY.fullmatch(model)):
        raise ValueError(
            "must be the path of a .gguf file, or a hub repository as OWNER/NAME[:QUANTISATION]"
        )
    return model


async def find_weights(model: str, scratch: Path, progress: Callable[[str], None]) -> Path:
    """The model's GGUF file. A repository is fetched once, and then needs no network."""
    if _is_file(model):
        return await asyncio.to_thread(_checked, model)
    folder = cache_dir() / "models" / quote(model.replace("/", "--"), safe="")
    return _fetched(folder) or await _fetch(model, folder, scratch, progress)


def _is_file(model: str) -> bool:
    names_a_file_in_a_repository = ":" in model and _REPOSITORY.fullmatch(model)
    if names_a_file_in_a_repository:
        return False
    return model.startswith(("/", "./", "../", "~")) or model.lower().endswith(".gguf")


def _checked(model: str) -> Path:
    try:
        path = Path(model).expanduser().absolute()
        with path.open("rb") as file:
            magic = file.read(4)
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise StepError(f"Cannot read the model {model}: {cause}. Name a .gguf file.") from None
    if magic != b"GGUF":
        raise StepError(f"{path} is not a GGUF file. Name one that is, or a hub repository.")
    return path


def _fetched(folder: Path) -> Path | None:
    try:
        path = folder / (folder / "ready").read_text()
    except OSError:
        return None
    return path if path.is_file() else None


async def _fetch(model: str, folder: Path, scratch: Path, progress: Callable[[str], None]) -> Path:
    # A process, since a thread could not be stopped in the middle of gigabytes.
    package = Path(__file__).parent
    environment = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
    environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    process = Subprocess(
        [sys.executable, "-m", f"{package.name}.fetch", model, folder],
        cwd=package.parent,
        env=clean_environment(**environment),
        log=scratch / "fetch.log",
    )
    try:
        shown = None
        while process.returncode is None:
            if (line := _last_report(process).get("progress", shown)) and line != shown:
                progress(shown := line)
            await asyncio.sleep(0.1)
    finally:
        await process.stop()
    if path := _fetched(folder):
        return path
    match _last_report(process):
        case {"refused": cause}:
            raise StepError(cause)
        case {"unavailable": cause}:
            raise Unavailable(cause)
    raise StepError(f"Could not fetch {model}: {process.complaint()}.")


def _last_report(process: Subprocess) -> dict[str, str]:
    reports = re.findall(r'^\{"\w+": ".*"\}$', process.output(), re.MULTILINE)
    return json.loads(reports[-1]) if reports else {}
