"""DBOS: one workflow with one step per Turn, on a queue that is partitioned by conversation."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

from dbos import DBOS, DBOSClient

from benchmarks.peers.common import Events, Message, Submit, ask_model, main

APPLICATION, QUEUE, STREAM = "bench", "turns", "events"
DATABASE = os.environ["TURNKEEPER_DATABASE_URL"]
POLLING = 0.01
POOL = 20


@DBOS.step()
async def ask(text: str, streamed: bool) -> str:
    async def publish(batch: str) -> None:
        await DBOS.write_stream_async(STREAM, ("delta", batch))

    return await ask_model(text, publish if streamed else None)


@DBOS.workflow(name="turn")
async def turn(text: str, streamed: bool) -> None:
    # A stream wakes its reader by NOTIFY, while a workflow's result would have to be polled.
    await DBOS.write_stream_async(STREAM, ("answered", await ask(text, streamed)))


async def work() -> None:
    DBOS(
        config={
            "name": APPLICATION,
            "system_database_url": DATABASE,
            "sys_db_pool_size": POOL,
            "log_level": "WARNING",
        }
    )
    DBOS.launch()
    await DBOS.register_queue_async(QUEUE, partition_concurrency=1, polling_interval_sec=POLLING)
    print("ready", flush=True)
    await asyncio.Future()


async def connect(workflow: str = "turn") -> Submit:
    # The client's async calls run in threads, of which asyncio would allow fewer than the pool has.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(POOL))
    client = DBOSClient(
        system_database_url=DATABASE,
        system_database_pool_size=POOL,
        application_name=APPLICATION,
        use_listen_notify=True,
    )

    async def submit(message: Message) -> Events:
        id = f"{message.conversation}/{message.id}"
        options = {
            "workflow_name": workflow,
            "workflow_id": id,
            "queue_name": QUEUE,
            "queue_partition_key": message.conversation,
        }
        await client.enqueue_async(options, message.text, message.streamed)
        return events(id)

    async def events(id: str) -> Events:
        async with aclosing(client.read_stream_async(id, STREAM)) as stream:
            async for type, text in stream:
                yield type, text
                if type == "answered":
                    return

    return submit


if __name__ == "__main__":
    main(work, connect)
