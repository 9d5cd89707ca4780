"""Serves a workflow that takes a message's text and returns its answer."""

from collections.abc import Callable, Sequence
from typing import Any

from temporalio.client import Client, Plugin
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

from benchmarks.peers.common import SLOTS, Events, Message, Submit, main

QUEUE = "rounds"


def serve(
    workflow: Any, activities: Sequence[Callable[..., Any]] = (), plugins: Sequence[Plugin] = ()
) -> None:
    async def open_client() -> Client:
        return await Client.connect(**ClientConfig.load_client_connect_config(), plugins=plugins)

    async def work() -> None:
        worker = Worker(
            await open_client(),
            task_queue=QUEUE,
            workflows=[workflow],
            activities=activities,
            max_concurrent_activities=SLOTS,
        )
        print("ready", flush=True)
        await worker.run()

    async def connect() -> Submit:
        client = await open_client()

        async def submit(message: Message) -> Events:
            id = f"{message.conversation}/{message.id}"
            run = await client.start_workflow(workflow.run, message.text, id=id, task_queue=QUEUE)

            async def events() -> Events:
                yield "answered", await run.result()

            return events()

        return submit

    main(work, connect)
