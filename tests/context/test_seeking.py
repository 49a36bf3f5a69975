"""Contexts asked for in any order."""

import random

import pytest

from memcli import ActionStep, TaskStep, policies
from memcli.context.builder import Replay, Seeker
from memcli.log.events import Mark, numbered, up_to
from memcli.text.tokens import TokenCounter
from tests.context.histories import text

CALLS = [ActionStep("read", {"path": f"{n}.py"}, observation=text(n, 12)) for n in range(40)]
LOG = list(numbered([TaskStep("Look around."), *CALLS[:25], Mark("undo", (20,)), *CALLS[25:]]))


@pytest.mark.parametrize("policy", [policies.adaptive(), policies.window(), policies.trim()])
def test_the_order_changes_no_context(policy):
    seeker = Seeker(LOG, policy, 1500, TokenCounter())
    for at in [41, *random.Random(1).sample(range(1, 42), 20)]:
        assert seeker.context(at) == Replay(up_to(LOG, at), policy, 1500, TokenCounter()).context()


def test_a_later_pin_counts_at_an_earlier_step():
    plain, pinned = (
        Seeker(log, policies.trim(), 1500, TokenCounter())
        for log in (LOG, [*LOG, Mark("pin", (2, 40))])
    )
    for at in (18, 30, 19):
        assert [each.context(at).why(2)[0] for each in (plain, pinned)] == ["dropped", "whole"]
