"""Runs an agent in memory, on whichever Turnkeeper is installed: python -P chunk_reader.py PLUGINS

Each line of input is a message. Each line of output has the CPU that it took, and what it streamed.
"""

import asyncio
import json
import sys
import time

from turnkeeper.testing import Chat


async def main() -> None:
    async with Chat(json.loads(sys.argv[1])) as chat:
        for line in sys.stdin:
            chat.new()
            began = time.process_time()
            reply = await chat.send(line.strip())
            print(json.dumps([time.process_time() - began, reply.streamed]), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
