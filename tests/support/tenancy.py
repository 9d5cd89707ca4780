"""A Temporal namespace and a migrated database of one's own, on shared servers."""

import secrets
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlsplit

import asyncpg
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.service import RPCError

from turnkeeper.core.limits import Limits
from turnkeeper.engine import connect_temporal
from turnkeeper.journal.database import open_journal
from turnkeeper.journal.schema import migrate

AT_ONCE = {"system.forceSearchAttributesCacheRefreshOnRead": True}
"""Without this setting, a test would wait a second for its new namespace's search attributes."""


@dataclass(frozen=True)
class Tenant:
    temporal: str
    temporal_cli: str
    namespace: str
    database: str

    @property
    def environment(self):
        return {
            "TEMPORAL_ADDRESS": self.temporal,
            "TEMPORAL_NAMESPACE": self.namespace,
            "TURNKEEPER_DATABASE_URL": self.database,
        }


async def administer(endpoints, statement):
    db = await asyncpg.connect(endpoints.database)
    try:
        await db.execute(statement)
    finally:
        await db.close()


def database_url(endpoints, name):
    return urlsplit(endpoints.database)._replace(path=f"/{name}").geturl()


async def make_template(endpoints):
    await administer(endpoints, "CREATE DATABASE migrated")
    async with open_journal(database_url(endpoints, "migrated"), Limits()) as journal:
        await migrate(journal)


@asynccontextmanager
async def tenancy(endpoints, template="migrated"):
    name = f"test_{secrets.token_hex(6)}"
    await administer(endpoints, f"CREATE DATABASE {name} TEMPLATE {template}")
    request = RegisterNamespaceRequest(namespace=name)
    request.workflow_execution_retention_period.FromTimedelta(timedelta(days=1))
    await (await connect_temporal(endpoints.temporal)).workflow_service.register_namespace(request)
    try:
        yield Tenant(
            endpoints.temporal, endpoints.temporal_cli, name, database_url(endpoints, name)
        )
    finally:
        with suppress(RPCError):  # or it would go on firing for the rest of the run
            client = await connect_temporal(endpoints.temporal, name)
            await client.get_schedule_handle("turnkeeper-sweep").delete()
        await administer(endpoints, f"DROP DATABASE {name} WITH (FORCE)")
