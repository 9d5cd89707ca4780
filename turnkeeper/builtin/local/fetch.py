"""A program: `fetch MODEL FOLDER` leaves a GGUF file in the folder, and its name in `ready`.

It reports in lines of JSON, each with one key: `progress`, `refused` or `unavailable`.
"""

import errno
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import filelock
from huggingface_hub import HfApi, errors, hf_hub_download

from .catalog import UnusableModel, choose_gguf, choose_safetensors


def main(model: str, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / "lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            report(progress=f"Waiting for another process to fetch {model}")
            lock.acquire()
        ready = folder / "ready"
        if not (ready.exists() and (folder / ready.read_text()).is_file()):
            ready.write_text(fetch(model, folder))
    except Exception as error:
        kind, cause = explain(error, folder)
        report(**{kind: f"Cannot use the model {model}: {cause}."})


def fetch(model: str, folder: Path) -> str:
    repository, _, choice = model.partition(":")
    report(progress=f"Fetching {model}, once, into {folder.parent}")
    for abandoned in folder.rglob("*.incomplete"):
        abandoned.unlink()
    about = HfApi().model_info(repository, timeout=30)
    files = [each.rfilename for each in about.siblings or ()]

    def download(names: list[str], into: Path) -> None:
        for name in names:
            download_file(repository, about.sha, name, into)

    if parts := choose_gguf(files, choice):
        download(parts, folder)
        return parts[0]

    from .convert import Checkpoint

    descriptions, weights = choose_safetensors(files)
    source = folder / "source"
    download(descriptions, source)
    checkpoint = Checkpoint(source)  # refuses what it cannot convert before the large download
    download(weights, source)
    report(progress=f"Converting {model} for llama.cpp")
    checkpoint.write(folder / "model.incomplete")
    (folder / "model.incomplete").replace(folder / "model.gguf")
    shutil.rmtree(source)
    return "model.gguf"


def download_file(repository: str, revision: str | None, name: str, folder: Path) -> None:
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(hf_hub_download, repository, name, revision=revision, local_dir=folder)
        while wait([job], timeout=2).not_done:
            with suppress(FileNotFoundError):
                size = sum(part.stat().st_size for part in folder.rglob("*.incomplete"))
                report(progress=f"Downloading {name}: {size / 1e6:,.0f} MB so far")
        job.result()


def explain(error: BaseException, folder: Path) -> tuple[str, str]:
    """Whether to try again later, and the cause with advice."""
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    text = " ".join(str(error).split())[:300].rstrip(".")
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, UnusableModel):
        return "refused", text
    if isinstance(error, errors.GatedRepoError):
        return "refused", "it is gated. Accept its terms on the hub, and set HF_TOKEN"
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        advice = "Check the name, and set HF_TOKEN if it is private"
        return "refused", f"the hub does not have it or will not give it. {advice}"
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or is_full(folder):
        return "refused", f"the disk of {folder} is full. Free some space, or set TURNKEEPER_CACHE"
    if isinstance(error, OSError) and error.filename:
        return "refused", f"{text}. Set TURNKEEPER_CACHE to a folder that you can write to"
    if isinstance(error, errors.HTTPError | OSError):  # type: ignore[attr-defined]
        cause = f"status {status}" if status else text
        return "unavailable", f"the hub cannot be reached ({cause}). Check the network"
    return "refused", f"its files cannot be read ({type(error).__name__}: {text})"


def is_full(folder: Path) -> bool:
    # numpy reports a short write without its errno.
    return folder.is_dir() and shutil.disk_usage(folder).free < 1e6


def report(**line: str) -> None:
    print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
