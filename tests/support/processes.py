"""Starting an owner process, and watching for what it leaves behind."""

import asyncio
import contextlib
import inspect
import sys

import psutil

from turnkeeper.embedded.identity import identify, is_running


async def until(condition, timeout=60):
    """Wait for `condition`, async or not, to give something true, and return that."""
    async with asyncio.timeout(timeout):
        while True:
            result = condition()
            if result := (await result if inspect.isawaitable(result) else result):
                return result
            await asyncio.sleep(0.02)


def descendants(pid):
    """The identities of all the processes below `pid`."""
    return [identify(child.pid) for child in psutil.Process(pid).children(recursive=True)]


async def all_end(identities):
    await until(lambda: not any(map(is_running, identities)))


@contextlib.asynccontextmanager
async def python_running(script, *arguments, **options):
    """A Python process whose output can be read. It is killed on the way out."""
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-c",
        script,
        *map(str, arguments),
        stdout=asyncio.subprocess.PIPE,
        **options,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
