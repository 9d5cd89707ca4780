"""The `TRAJECTORY` service: how core reaches a thread outside any Turn."""

from dataclasses import dataclass

from turnkeeper.plugin import Trajectory

from .rpc import connect
from .settings import Settings
from .thread import Thread


@dataclass(frozen=True)
class Reader:
    settings: Settings

    async def read(self, thread: str) -> Trajectory:
        async with connect(self.settings) as connection:
            return await Thread(connection, self.settings, thread).read()

    async def interrupt(self, thread: str, native_turn: str) -> None:
        async with connect(self.settings) as connection:
            await Thread(connection, self.settings, thread).interrupt(native_turn)
