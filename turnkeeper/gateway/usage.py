"""The tokens that were used, across all conversations."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from turnkeeper.core.views import UsageReport
from turnkeeper.gateway.parameters import engine_of
from turnkeeper.journal import usage

router = APIRouter(tags=["status"])

# These describe the parameters for the OpenAPI file. The checks are the journal's, which say more.
_By = Annotated[str, Query(json_schema_extra={"enum": [*usage.GROUPINGS]})]
_Moment = Annotated[
    str | None,
    Query(
        description="An ISO 8601 date or time, in UTC unless it has an offset.",
        examples=["2026-01-31", "2026-01-31T09:00:00Z"],
    ),
]


@router.get("/v1/usage")
async def read_usage(
    request: Request, by: _By = "day", since: _Moment = None, until: _Moment = None
) -> UsageReport:
    """The tokens used from `since` to just before `until`, in groups and in all."""
    return await usage.read_usage(engine_of(request).journal, by, since, until)
