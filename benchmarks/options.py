"""What a run was asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

OURS, RELEASE = "turnkeeper", "0.1.0"
TITLES = {
    OURS: "Turnkeeper",
    RELEASE: "Turnkeeper 0.1.0",
    "floor": "The floor",
    "harness": "temporal-agent-harness",
    "dbos": "DBOS",
    "pydantic-ai": "Pydantic AI on Temporal",
    "langgraph": "LangGraph",
}

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    systems: tuple[str, ...]
    quick: bool
    peer_batch: float
    rung: int | None
    earlier: Mapping[str, Any] = field(default_factory=dict)
    """The part's saved result, which this run replaces. Empty if either run is a quick one."""

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full


def in_turn(items: Sequence[T], round: int) -> Sequence[T]:
    """Every other round runs backwards, so that a machine that drifts favours no system."""
    return items[:: -1 if round % 2 else 1]
