"""The short form of the chaos run, and runs that must fail."""

import sys

import pytest

from tests.chaos.checker import check
from tests.chaos.faults import FAULTS
from tests.chaos.plan import Act, plan
from tests.chaos.report import complaints, render
from tests.chaos.run import run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


async def broken_by(fault, kinds, folder):
    faulty = sys.executable, "-m", "tests.chaos.faulty_worker", fault
    seen = await run([Act(kind, "http", 1) for kind in kinds], folder, worker_command=faulty)
    return [(violation.promise, violation.subject) for violation in check(seen)]


async def test_every_promise_holds_under_every_kind_of_fault(tmp_path):
    seen = await run(plan(seed=1, messages=100, faults=len(FAULTS)), tmp_path)

    found = complaints(seen, faults=len(FAULTS))
    assert not found, render(seen, found)


async def test_an_engine_that_repeats_an_unsafe_tool_is_caught(tmp_path):
    found = await broken_by("reckless", ["kill worker in an unsafe tool"], tmp_path)

    assert {promise for promise, _ in found} == {"unsafe tool twice"}


async def test_an_engine_that_answers_only_after_a_stall_is_caught(tmp_path):
    found = await broken_by("drowsy", ["idempotent tool", "unsafe tool"], tmp_path)

    assert found == [("stall", "m0")]
