from datetime import UTC, datetime, timedelta

import pytest

from turnkeeper.core.failures import QuotaExceeded
from turnkeeper.core.limits import Limits
from turnkeeper.core.quota import Caller, Move, Spent, next_move, spread
from turnkeeper.core.recovery import soonest_attempt

START = datetime(2030, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("probed", "refused_at", "caller", "now", "move"),
    [
        (0, 0, Caller(at(3), refused=False, patient=True), 3, Move.PROBE),
        (0, 0, Caller(at(1), refused=False, patient=True), 1, timedelta(seconds=1)),
        (0, 0, Caller(at(1), refused=False, patient=False), 1, Move.TAKE_VERDICT),
        (0, 0, Caller(at(1), refused=True, patient=True), 2, timedelta(seconds=0.5)),
        (0, 0, Caller(at(1), refused=True, patient=True), 2.5, Move.PROBE),
        (2, 0, Caller(at(1), refused=False, patient=True), 3, timedelta(seconds=1)),
        (2, 2, Caller(at(1), refused=False, patient=True), 3, Move.TAKE_VERDICT),
        (12, 0, Caller(at(1), refused=False, patient=True), 13, Move.TAKE_VERDICT),
    ],
)
def test_a_caller_probes_waits_or_takes_a_verdict(probed, refused_at, caller, now, move):
    assert next_move(Spent("", None, at(probed), at(refused_at)), caller, at(now)) == move


def test_messages_are_spread_in_order_and_within_bounds():
    assert START == spread(START, 0) < spread(START, 1) < spread(START, 10**6) <= at(120)


@pytest.mark.parametrize(("resets", "due"), [((900, 30), 30), ((900, None), 60), ((10, None), 10)])
def test_a_message_waits_for_the_soonest_of_its_models(resets, due):
    errors = [QuotaExceeded("", resets_at=each and at(each)) for each in resets]
    assert soonest_attempt(errors, 0, START, Limits()) == at(due)


def test_resets_that_keep_proving_false_give_way_to_the_backoff():
    now, waits = START, 0
    while due := soonest_attempt(
        [QuotaExceeded("", resets_at=now + timedelta(seconds=47))], waits, now, Limits()
    ):
        now, waits = due, waits + 1
    assert now - START > timedelta(days=7)
