"""What is known of a model's quota, and what a message that needs the model does about it.

The knowledge is shared by all conversations and workers. While a model is spent, one call at a
time probes it, and the messages that were in line take that call's verdict. A model is known here
only by an opaque key.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from turnkeeper.core.failures import StepError

PROBE_INTERVAL = timedelta(seconds=2)
EARLY_ATTEMPTS = 3
"""How often another's success may wake a message. Its own request may be what is refused."""

_HEAD_START = timedelta(seconds=0.5)
_PATIENCE = timedelta(seconds=10)
_GAP = timedelta(milliseconds=50)
_WIDEST_SPREAD = timedelta(minutes=2)


@dataclass(frozen=True)
class Spent:
    """A model whose last call was refused for quota."""

    cause: str
    resets_at: datetime | None
    probed_at: datetime
    """When the latest call of it began."""
    refused_at: datetime
    """When the latest call that was refused began."""


@dataclass(frozen=True)
class Caller:
    """A Step that wants to call a spent model."""

    since: datetime
    refused: bool
    """Whether the model has refused this very message."""
    patient: bool
    """Whether it would rather wait for the next probe than turn to another model."""


@dataclass(frozen=True)
class Setback:
    """Why one model did not serve a Step."""

    error: StepError
    refused: bool
    """True if its quota refused this Step's own call."""


class Move(Enum):
    PROBE = auto()
    TAKE_VERDICT = auto()


def next_move(spent: Spent, caller: Caller, now: datetime) -> Move | timedelta:
    """What `caller` does now, or else how long it waits for news."""
    # Only a probe that began after the caller came says anything: its sender may just have paid.
    if spent.refused_at >= caller.since:
        return Move.TAKE_VERDICT
    # Some refusals are about one request's size, so a message that was not refused goes first.
    slot = spent.probed_at + PROBE_INTERVAL + _HEAD_START * caller.refused
    if now >= slot:
        return Move.PROBE
    # Probes that end in an outage give no verdict, and the line would only grow.
    if not caller.patient or now - caller.since > _PATIENCE:
        return Move.TAKE_VERDICT
    return slot - now


def spread(due_at: datetime, ahead: int) -> datetime:
    """When a message is due that has so many `ahead` of it, so that they do not come at once."""
    return due_at + min(_GAP * ahead, _WIDEST_SPREAD)
