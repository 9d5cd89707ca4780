"""Who is alive. A missed Temporal heartbeat is a hint; the journal says who holds work.

A worker renews one lease, which lists the claims that it is at work on. An attempt that finds its
work claimed waits while a lease vouches for that claim, and takes over only after a grace. A
machine that slept has let its lease lapse too, and the grace lets it renew first.

All times are in seconds.
"""

from dataclasses import dataclass

RENEWAL = 1.0
LEASE = 4.0
LOOK_AGAIN = 0.25
GRACE_LOOKS = 8
"""The grace is counted in looks and not in time, so a pause of the one who looks adds nothing."""

PROBE_TIMEOUT = 2.0
CUT_OFF = 3.0
"""After failing to reach Postgres for this long, a worker takes no tasks and gives up its own."""
BLOCKED_IS_LOGGED = 5
BLOCKED_IS_DEAD = 60


@dataclass(frozen=True)
class Hold:
    """Names one claim of a Turn's Step or of a call."""

    id: str
    fence: int

    def __str__(self) -> str:
        return f"{self.id}#{self.fence}"
