"""LangGraph: a model node and a tool node, with a checkpoint in Postgres before each next one.

The library has no queue, so the graph runs in the gateway. The worker only makes the tables.
"""

import asyncio
import operator
import os
from typing import Annotated, TypedDict

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, StateGraph
from psycopg import AsyncConnection
from psycopg.rows import dict_row

from benchmarks.peers.common import Events, Message, Submit, main
from benchmarks.peers.rounds.calls import Json, call_model, call_tool

DATABASE = os.environ["TURNKEEPER_DATABASE_URL"]


class State(TypedDict):
    messages: Annotated[list[Json], operator.add]


async def model(state: State) -> State:
    return {"messages": [await call_model(state["messages"])]}


async def tool(state: State) -> State:
    return {"messages": [await call_tool(state["messages"][-1])]}


async def after_model(state: State) -> str:
    return "tool" if "tool_calls" in state["messages"][-1] else END


async def work() -> None:
    async with AsyncPostgresSaver.from_conn_string(DATABASE) as saver:
        await saver.setup()
    print("ready", flush=True)
    await asyncio.Future()


async def connect() -> Submit:
    # As `from_conn_string` connects.
    connection = await AsyncConnection.connect(
        DATABASE, autocommit=True, prepare_threshold=0, row_factory=dict_row
    )
    graph = (
        StateGraph(State)
        .add_node(model)
        .add_node(tool)
        .add_edge(START, "model")
        .add_conditional_edges("model", after_model)
        .add_edge("tool", "model")
        .compile(checkpointer=AsyncPostgresSaver(connection))
    )

    async def submit(message: Message) -> Events:
        asked = {"messages": [{"role": "user", "content": message.text}]}
        thread = {"configurable": {"thread_id": message.conversation}}
        run = asyncio.create_task(graph.ainvoke(asked, thread, durability="sync"))

        async def events() -> Events:
            yield "answered", (await run)["messages"][-1]["content"]

        return events()

    return submit


if __name__ == "__main__":
    main(work, connect)
