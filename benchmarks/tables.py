"""How results are shown."""

import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

Target = tuple[str, str, str, bool | None]
"""The measure, the result, the target, and whether it is met."""


@dataclass
class Findings:
    tables: list[str] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    missed: bool = False
    """Whether one of `tables` shows a missed target."""

    def table(self, head: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        if rows:
            lines = (head, ["---"] * len(head), *rows)
            self.tables.append("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines))

    def at_most(self, measure: str, times: float, limit: float) -> None:
        self.targets.append((measure, f"{times:.2f}×", f"≤ {limit}×", times <= limit))


def ratio(samples: Sequence[float], base: Sequence[float]) -> float:
    return statistics.median(samples) / statistics.median(base)


def paired(samples: Sequence[float], base: Sequence[float]) -> list[float]:
    """A ratio for each round, since the samples of one round are the closest in time."""
    return [sample / other for sample, other in zip(samples, base, strict=True)]


def ranged(samples: Sequence[float], digits: int, unit: str = "") -> str:
    """The median, with the least and the most."""
    middle, least, most = (f"{of(samples):.{digits}f}" for of in (statistics.median, min, max))
    return f"{middle}{unit} ({least} to {most})"


def note(text: str) -> None:
    """Progress, kept apart from the tables."""
    print(text, file=sys.stderr, flush=True)
