"""What each of Pydantic AI's errors means for the Turn."""

from turnkeeper.plugin import ContextOverflow, QuotaExceeded, StepError, Unavailable
from turnkeeper.plugin.models import pydantic_ai_failure


def classify(error: BaseException) -> StepError:
    if isinstance(error, BaseExceptionGroup):
        # Every fallback model failed, and the one that may be back soonest decides.
        return min(map(classify, error.exceptions), key=_remoteness)
    failure = pydantic_ai_failure(error)
    if isinstance(failure, ContextOverflow):  # nothing compacts this agent's history
        return ContextOverflow(f"{failure.message} Send /new to start afresh.")
    return failure


def _remoteness(error: StepError) -> int:
    return {Unavailable: 0, QuotaExceeded: 1}.get(type(error), 2)
